// Begins the drills that `weft drill` asks for, and tells it what it needs to know of each device.
#include "plugin/drill.h"

#include <bit>

#include "common/call_outs.h"
#include "common/format.h"
#include "common/journal.h"
#include "common/log.h"
#include "ofi/recovery.h"
#include "plugin/inquirer.h"

namespace weft::plugin {

stats::Device Drills::snapshot(std::size_t index, Time deadline) {
  Device& device = devices_[index];
  stats::Device snapshot = device.snapshot(deadline);
  stats::Failover& failover = snapshot.failover;
  failover.why_off = {ofi::obstacle_to_recovery(device.nic(0), device.settings())};
  failover.peer_timeout = std::chrono::seconds(device.settings().peer_timeout);
  for (unsigned rail = 0; rail < snapshot.rails.size(); ++rail) {
    if (device.nic(rail).standby) failover.standby |= rail_bit(rail);
  }
  if (index < silences_.size() && std::chrono::steady_clock::now() < silences_[index].until)
    failover.silenced = silences_[index].rail;
  return snapshot;
}

void Drills::begin(const stats::DrillRequest& request) {
  const Time now = std::chrono::steady_clock::now();
  if (request.snapshot_taken_at > now ||
      request.snapshot_taken_at < now - stats::kDrillRequestLifetime)
    return;
  const Time deadline = now + stats::kLongestWaitForLocks;
  const auto rail_of = [&](std::size_t index) -> unsigned {
    return std::countr_zero(request.rails[index]);
  };
  for (std::size_t index = 0; index < request.rails.size(); ++index) {
    if (request.rails[index] == 0) continue;
    if (index >= devices_.size() ||
        !obstacle_to_drill(snapshot(index, deadline), rail_of(index), request.duration).empty())
      return;
  }
  for (std::size_t index = 0; index < request.rails.size(); ++index) {
    if (request.rails[index] == 0) continue;
    const unsigned rail = rail_of(index);
    journal::note({}, "silenced rail {} for {} ms, as a drill", rail, request.duration.count());
    log(Severity::warning,
        formatted("{} begins a drill: `weft drill` silences rail {} ({}) for {} s. Both ends may "
                  "report that rail as lost. Remedy: none; the silence ends by itself",
                  devices_[index].inquirer().identity().name().text(), rail,
                  devices_[index].nic(rail).name,
                  std::chrono::duration<double>(request.duration).count()));
    silences_[index] = {rail_bit(rail), std::chrono::steady_clock::now() + request.duration};
    devices_[index].silence(rail, request.duration, deadline);
  }
  call_outs::run_in_background();
}

}  // namespace weft::plugin
