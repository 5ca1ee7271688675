// Decides where a message is cut, and which rail carries each piece.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "common/remote.h"
#include "engine/peer/peer.h"

namespace weft::engine {

constexpr unsigned stripe_count(std::uint32_t size, std::uint32_t stripe_min, RailMask rails) {
  if (size < 2 * std::uint64_t{stripe_min}) return 1;
  return std::min<unsigned>(size / stripe_min, std::popcount(rails));
}

// Where stripe `index` ends. Cuts fall on the destination's lines, so no line is divided.
constexpr std::uint32_t stripe_end(RemoteSpan target, unsigned index, unsigned count) {
  if (index + 1 == count) return target.size;
  const auto start = static_cast<std::uint64_t>(target.start);
  const std::uint64_t even = start + std::uint64_t{target.size} * (index + 1) / count;
  return static_cast<std::uint32_t>(even - even % kLine - start);
}

// The rail with least queued, of at least one. Equals take turns.
inline unsigned least_queued(Link& link, RailMask rails) {
  unsigned best = next_rail(rails, link.next_data_rail);
  for (rails &= ~rail_bit(best); rails != 0 && link.routes[best].queued_bytes > 0;) {
    const unsigned rail = next_rail(rails, link.next_data_rail);
    rails &= ~rail_bit(rail);
    if (link.routes[rail].queued_bytes < link.routes[best].queued_bytes) best = rail;
  }
  link.next_data_rail = best + 1;
  return best;
}

// By its weight, with `size` more bytes to carry.
unsigned first_to_finish(Link& link, RailMask rails, std::uint32_t size);

inline unsigned pick_rail(Link& link, RailMask rails, std::uint32_t size) {
  return link.uneven ? first_to_finish(link, rails, size) : least_queued(link, rails);
}

struct Cut {
  unsigned rail;
  std::uint32_t end;
};

// So that rails of unequal weight finish together.
void cut_unevenly(Link& link, RailMask rails, RemoteSpan target, std::span<Cut> cuts);

// `rails` has at least one for each cut.
inline void cut(Link& link, RailMask rails, RemoteSpan target, std::span<Cut> cuts) {
  if (link.uneven) return cut_unevenly(link, rails, target, cuts);
  const auto count = static_cast<unsigned>(cuts.size());
  for (unsigned index = 0; index < count; ++index) {
    cuts[index] = {least_queued(link, rails), stripe_end(target, index, count)};
    rails &= ~rail_bit(cuts[index].rail);
  }
}

}  // namespace weft::engine
