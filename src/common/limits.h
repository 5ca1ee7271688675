// Limits that the settings, the wire format and the engines all rely on.
#pragma once

#include <bit>
#include <cstdint>

namespace weft {

inline constexpr unsigned kMaxRails = 8;
using RailMask = unsigned;  // A bit for each rail.
constexpr RailMask rail_bit(unsigned rail) { return 1U << rail; }
constexpr RailMask first_rails(unsigned count) { return rail_bit(count) - 1; }
constexpr bool has_rail(RailMask rails, unsigned rail) { return (rails >> rail & 1) != 0; }
inline constexpr RailMask kAnyRail = first_rails(kMaxRails);

// The first of `rails` from `start` on, going round. There must be one.
constexpr unsigned next_rail(RailMask rails, unsigned start) {
  const RailMask later = rails & ~first_rails(start);
  return static_cast<unsigned>(std::countr_zero(later != 0 ? later : rails));
}

inline constexpr unsigned kMaxWorkers = 16;
inline constexpr unsigned kMaxDevices = 128;           // NCCL keeps device numbers in a byte.
inline constexpr unsigned kMaxConnections = 1U << 15;  // In each direction, on one worker.
inline constexpr std::uint32_t kMaxMessage = 1U << 30;

inline constexpr unsigned kMaxGroup = 8;      // Buffers in one receive.
inline constexpr unsigned kMaxReceives = 32;  // Receives on one connection.
inline constexpr unsigned kMaxEntries = kMaxGroup * kMaxReceives;

// NCCL's LL128 keeps one flag in each line, so a line is never divided.
inline constexpr std::uint32_t kLine = 128;

inline constexpr std::uint32_t kMaxPacket = 8192;  // What efa-direct can send.
inline constexpr std::uint32_t kMaxEager = kMaxPacket - kLine;

}  // namespace weft
