// The timer that ends a hold on grants.
#include "engine/p2p/grant_hold.h"

#include "engine/p2p/receiver.h"

namespace weft::engine {

void GrantHolds::run_timers() {
  // A timer run may come right after a hold begins, so only the second run shows that the receiver
  // has been idle for a whole period.
  constexpr unsigned kIdleRunsToRelease = 2;
  for (GrantHold& hold : active) {
    if (++hold.idle_timer_runs_ < kIdleRunsToRelease) continue;
    hold.releasing_ = true;
    hold.unlist();
    hold.receiver_.peer.control.schedule_frames(hold.receiver_);
  }
}

}  // namespace weft::engine
