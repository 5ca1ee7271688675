// Decides where a message is cut into stripes, and which rail carries each.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "common/remote.h"
#include "engine/failover/rail_set.h"

namespace weft::engine {

constexpr unsigned stripe_count(std::uint32_t size, std::uint32_t stripe_min, RailMask rails) {
  if (size < 2 * std::uint64_t{stripe_min}) return 1;
  return std::min<unsigned>(size / stripe_min, std::popcount(rails));
}

// The least average size of a message's stripes. While the rails are idle, a message's time on the
// wire is latency, which small stripes cut. Once they are busy, more stripes only cost CPU time.
struct StripeSizes {
  // `fixed` is the user's choice, if there is one. Where a post is a system call, small stripes
  // never pay.
  static constexpr StripeSizes choose(std::optional<std::uint32_t> fixed, unsigned rails,
                                      bool posts_are_costly) {
    constexpr std::uint32_t kSmall = 16 << 10, kLarge = 128 << 10;
    return {.idle = fixed.value_or(posts_are_costly ? kLarge : kSmall),
            .busy = fixed.value_or(kLarge),
            .busy_from = std::uint64_t{kLarge} * rails};
  }

  // Busy rails still take a message of more than one large stripe in two, because it would
  // otherwise be on the wire for up to twice as long as any stripe of a larger message.
  constexpr unsigned count(std::uint32_t size, RailMask rails, std::uint64_t load) const {
    const unsigned when_idle = stripe_count(size, idle, rails);
    if (load < busy_from) return when_idle;
    return std::max(stripe_count(size, busy, rails), size > busy ? std::min(when_idle, 2U) : 1);
  }

  std::uint32_t idle, busy;
  std::uint64_t busy_from;  // How many bytes a worker has in flight when its rails count as busy.
};

// Gives the offset at which stripe `index` of `count` equal stripes ends. Cuts fall on the
// destination's 128-byte lines, because NCCL's LL128 keeps one flag in each line.
constexpr std::uint32_t stripe_end(RemoteSpan target, unsigned index, unsigned count) {
  if (index + 1 == count) return target.size;
  const auto start = static_cast<std::uint64_t>(target.start);
  const std::uint64_t even = start + std::uint64_t{target.size} * (index + 1) / count;
  return static_cast<std::uint32_t>(even - even % kLine - start);
}

// One stripe's rail, and the offset in the message at which the stripe ends.
struct Cut {
  unsigned rail;
  std::uint32_t end;
};

// Cuts a message so that rails of unequal weight finish at the same time.
void cut_unevenly(RailSet& set, RailMask rails, RemoteSpan target, std::span<Cut> cuts);

// Fills `cuts`, giving each a different one of `rails`, which must have enough.
inline void cut(RailSet& set, RailMask rails, RemoteSpan target, std::span<Cut> cuts) {
  if (set.uneven()) return cut_unevenly(set, rails, target, cuts);
  const auto count = static_cast<unsigned>(cuts.size());
  for (unsigned index = 0; index < count; ++index) {
    cuts[index] = {set.least_queued(rails), stripe_end(target, index, count)};
    rails &= ~rail_bit(cuts[index].rail);
  }
}

}  // namespace weft::engine
