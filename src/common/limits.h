// Limits that the settings, the wire format and the engine all rely on, and sets of rails.
#pragma once

#include <bit>
#include <cstdint>

namespace weft {

inline constexpr unsigned kMaxRails = 8;
using RailMask = unsigned;  // A set of rails, in which bit i stands for rail i.
constexpr RailMask rail_bit(unsigned rail) { return 1U << rail; }
constexpr RailMask first_rails(unsigned count) { return rail_bit(count) - 1; }
constexpr bool has_rail(RailMask rails, unsigned rail) { return (rails >> rail & 1) != 0; }
inline constexpr RailMask kAnyRail = first_rails(kMaxRails);

// Returns the first rail in `rails` at or after `start`, wrapping around to rail 0. `rails` must
// not be empty.
constexpr unsigned next_rail(RailMask rails, unsigned start) {
  const RailMask later = rails & ~first_rails(start);
  return static_cast<unsigned>(std::countr_zero(later != 0 ? later : rails));
}

inline constexpr unsigned kMaxWorkers = 16;
inline constexpr unsigned kMaxDevices = 128;  // NCCL keeps device numbers in a byte.
// The most connections that one worker can have in each direction.
inline constexpr unsigned kMaxConnections = 1U << 15;
inline constexpr std::uint32_t kMaxMessage = 1U << 30;

inline constexpr unsigned kMaxGroup = 8;      // The most buffers in one grouped receive.
inline constexpr unsigned kMaxReceives = 32;  // The most outstanding receives on one connection.
// The most receive buffers that can be outstanding on one connection.
inline constexpr unsigned kMaxEntries = kMaxGroup * kMaxReceives;

// The size of a line of NCCL's LL128 protocol. One flag marks each whole line as valid, so a
// message is never split inside a line.
inline constexpr std::uint32_t kLine = 128;

inline constexpr std::uint32_t kMaxPacket = 8192;  // The largest send that efa-direct supports.
// The largest eager payload. The rest of the packet is left for the Eager frame that follows the
// payload.
inline constexpr std::uint32_t kMaxEager = kMaxPacket - kLine;

}  // namespace weft
