// How the tagged protocol names a receive: by its connection, and then by its entry or NCCL's tag.
#pragma once

#include <cstdint>

#include "engine/peer/peer.h"

namespace weft::engine {

inline constexpr std::uint32_t kSentEarly = 1;  // The immediate of a message sent on credit.

// A message that leaves before its grant knows neither its entry nor that entry's rail. So it needs
// one rail, and a provider that pairs sends and receives in order, which is NCCL's rule for a tag.
inline bool matches_by_tag(const Capabilities& capabilities, const Link& link) {
  return capabilities.sequenced && link.rails == 1;
}

// What a receiver's grants give as their address. A connection's id would not do: the provider
// keeps a message that nobody took, and ids are soon reused. Some providers reserve the top bit.
constexpr RemoteAddr tagged_base(std::uint32_t serial) {
  return RemoteAddr{std::uint64_t{serial & 0x7FFF'FFFF} << 32};
}

constexpr Match match_of(RemoteAddr address) { return Match{static_cast<std::uint64_t>(address)}; }

// The receive is posted before the size is known, so messages take turns and are never cut.
inline unsigned tagged_rail(std::uint32_t entry, const Link& link) { return entry % link.rails; }

}  // namespace weft::engine
