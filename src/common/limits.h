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
// The most devices that a process can have, including fused ones. The limit comes from NCCL, which
// keeps a device's number in one byte.
inline constexpr unsigned kMaxDevices = 128;
// The most connections that one worker can have in each direction.
inline constexpr unsigned kMaxConnections = 1U << 15;
inline constexpr std::uint32_t kMaxMessage = 1U << 30;

inline constexpr unsigned kMaxGroup = 8;      // The most buffers in one grouped receive.
inline constexpr unsigned kMaxReceives = 32;  // The most outstanding receives on one connection.
// The most entries that can be open on one connection. An entry is one buffer of an irecv.
inline constexpr unsigned kMaxEntries = kMaxGroup * kMaxReceives;

// The size in bytes of a line, which is the unit of data in NCCL's LL128 protocol. The receiving
// GPU takes a whole line as valid when it sees the flag at the line's end, so Weft never cuts a
// message into stripes inside a line.
inline constexpr std::uint32_t kLine = 128;

inline constexpr std::uint32_t kMaxPacket = 8192;  // The largest send that efa-direct supports.
// The largest eager payload. The rest of the packet is left for the Eager frame that follows the
// payload.
inline constexpr std::uint32_t kMaxEager = kMaxPacket - kLine;

}  // namespace weft
