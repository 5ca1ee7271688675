// The order of a report's processes, and the state of a rail.
#include "tool/stats/report.h"

#include <algorithm>
#include <tuple>

namespace weft::tool::stats {

void Report::sort() {
  std::ranges::stable_sort(processes, {}, [](const ProcessReport& one) {
    return std::tuple(one.identity.job.text(), one.identity.process.rank, one.host, one.pid);
  });
}

RailState state_of(const Device& device, unsigned rail) {
  if (has_rail(device.failover.down, rail)) return RailState::out;
  return has_rail(device.failover.slow, rail) ? RailState::slow : RailState::up;
}

}  // namespace weft::tool::stats
