// Decides where a message is cut, and which rail carries each piece.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/remote.h"
#include "link/link.h"

namespace weft::rdma {

constexpr unsigned stripe_count(std::uint32_t size, std::uint32_t stripe_min, unsigned rails) {
  if (size < 2 * std::uint64_t{stripe_min}) return 1;
  return std::min(size / stripe_min, rails);
}

// Where stripe `index` ends. Cuts fall on the destination's lines, so no line is divided.
constexpr std::uint32_t stripe_end(RemoteSpan target, unsigned index, unsigned count) {
  if (index + 1 == count) return target.size;
  const auto start = static_cast<std::uint64_t>(target.start);
  const std::uint64_t even = start + std::uint64_t{target.size} * (index + 1) / count;
  return static_cast<std::uint32_t>(even - even % kLine - start);
}

// The rail with least queued, among those not in the mask `taken`. Equals take turns.
inline unsigned pick_rail(link::Link& link, unsigned taken = 0) {
  unsigned best = kMaxRails;
  unsigned rail = link.next_data_rail;
  for (unsigned i = 0; i < link.rails; ++i, ++rail) {
    if (rail >= link.rails) rail = 0;
    if ((taken >> rail & 1) != 0) continue;
    if (best == kMaxRails || link.routes[rail].queued_bytes < link.routes[best].queued_bytes) {
      best = rail;
    }
  }
  link.next_data_rail = best + 1;
  return best;
}

}  // namespace weft::rdma
