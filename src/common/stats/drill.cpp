// Decodes a request for a drill, and decides whether a drill is safe.
#include "common/stats/drill.h"

#include <algorithm>
#include <bit>

#include "common/format.h"

namespace weft::stats {

std::optional<DrillRequest> DrillRequest::decode(std::string_view bytes) {
  DrillRequest request;
  if (bytes.size() != sizeof request) return {};
  bytes.copy(reinterpret_cast<char*>(&request), sizeof request);
  const auto several = [](std::uint8_t mask) { return std::popcount(mask) > 1; };
  if (request.layout != kLayout || std::ranges::any_of(request.rails, several)) return {};
  return request;
}

std::chrono::milliseconds shortest_drill(const Failover& failover) {
  return 2 * failover.rail_timeout;
}

std::chrono::milliseconds longest_drill(const Failover& failover) {
  if (failover.peer_timeout.count() == 0) return kLongestDrill;
  return std::min<std::chrono::milliseconds>(failover.peer_timeout / 3 * 2, kLongestDrill);
}

std::string obstacle_to_drill(const Device& device, unsigned rail,
                              std::chrono::milliseconds duration) {
  const auto seconds = [](std::chrono::duration<double> time) { return time.count(); };
  const Failover& failover = device.failover;
  if (device.totals.stuck != 0) return "a call is stuck on it. Remedy: see `weft stats`";
  if (rail >= device.rails.size()) return formatted("it has no rail {}", rail);
  if (const std::string why = failover.why_off.text(); !why.empty())
    return formatted("failover is off ({}). Remedy: see docs/failover.md for what it needs", why);
  if (device.rails.size() == 1) {
    return "it has one rail, so there is none to fail over to. Remedy: give it a second, with "
           "WEFT_RAILS";
  }
  if (failover.unprotected_connections > 0) {
    return "a peer has failover off, or has one rail. Remedy: give all ranks the same settings";
  }
  if (failover.failed_connections > 0)
    return "a connection on it has failed. Remedy: see the job's log";
  if (failover.silenced != 0) return "a drill is running on it. Remedy: wait until that has ended";
  // The rail itself may be down, because a peer may have begun the same drill a moment earlier.
  for (unsigned other = 0; other < device.rails.size(); ++other) {
    if (other == rail || !has_rail(failover.down, other)) continue;
    return formatted(
        "its rail {} ({}) is out of service, here or at a peer. Remedy: wait until that is back, "
        "or check that NIC at both ends",
        other, device.rails[other].name.text());
  }
  if (duration > longest_drill(failover)) {
    return formatted(
        "its WEFT_PEER_TIMEOUT allows a silence of at most {} s. Remedy: choose a shorter one",
        seconds(longest_drill(failover)));
  }
  if (duration < shortest_drill(failover)) {
    return formatted(
        "its WEFT_RAIL_TIMEOUT calls for a silence of at least {} s. Remedy: choose a longer one",
        seconds(shortest_drill(failover)));
  }
  return {};
}

}  // namespace weft::stats
