// The request with which `weft drill` has a process silence a rail, and the rules for when that is
// safe. The tool applies the rules so as to explain a refusal, and the process applies them again.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/limits.h"
#include "common/stats/snapshot.h"

namespace weft::stats {

inline constexpr std::chrono::minutes kLongestDrill{10};
// A process ignores a request that is based on an older snapshot than this. Otherwise a process
// that was stopped when the request was written would begin the drill whenever it was continued.
inline constexpr std::chrono::seconds kDrillRequestLifetime{2};

struct DrillRequest {
  // Identifies this record. Change it whenever the record changes.
  static constexpr std::uint64_t kLayout = 0x316c'6c69'7264'6677;

  // Returns nothing unless `bytes` hold exactly one request.
  static std::optional<DrillRequest> decode(std::string_view bytes);

  std::uint64_t layout = kLayout;
  Time snapshot_taken_at{};  // Snapshot::taken_at of the snapshot on which the tool has decided.
  std::chrono::milliseconds duration{};
  // For each of the snapshot's devices, a mask of the one rail to silence, or zero for none.
  std::array<std::uint8_t, kMaxDevices> rails{};
};

// The shortest silence in which the device is sure to give the rail up.
std::chrono::milliseconds shortest_drill(const Failover& failover);
// The longest silence that the device accepts. It is well within the peer timeout, so that
// connections outlast the silence even if no other rail turns out to work.
std::chrono::milliseconds longest_drill(const Failover& failover);

// Returns why the device's rail must not be silenced for `duration`, with the remedy, or an empty
// string if it may be.
std::string obstacle_to_drill(const Device& device, unsigned rail,
                              std::chrono::milliseconds duration);

}  // namespace weft::stats
