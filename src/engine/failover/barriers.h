// The state of a worker's two barriers, either of which makes sure that a lost write can no longer
// land: a sender cancels its writes by closing egress, and a receiver fences them off by closing
// ingress. Connections leave their requests here, and barriers_impl.h carries them out.
#pragma once

#include <array>
#include <optional>

#include "common/limits.h"
#include "common/list.h"
#include "common/serial.h"
#include "engine/failover/pacer.h"

namespace weft::engine {

class Inbound;
class Sender;
struct Queried;   // Tags the list of receiving connections that have an ArrivalQuery to answer.
struct Settling;  // Tags the list of senders whose cancelled writes may still be on the wire.

// What has become of one role's endpoints, as masks of the rails with each Closure but `confirmed`.
struct Unclosed {
  RailMask any() const { return pending | failed; }

  RailMask pending = 0, failed = 0;
};

struct Barriers {
  // How long the packets that a NIC sent just before its queue pair closed may still be travelling.
  static constexpr std::chrono::milliseconds kWireTime{5};

  explicit Barriers(Duration timeout) : rail_timeout(timeout), cancels(timeout), fences(timeout) {}

  void request_cancel(RailMask rails) {
    to_cancel |= rails;
    due = true;
  }
  void on_cancelled(Time now) {
    settles_at = now + kWireTime;
    due = true;
  }
  void request_fence() { fence_requested = due = true; }

  // Gives the rails on which no write can land that was addressed to our ingress endpoints of the
  // epoch `addressed`. `current` is our ingress epoch now.
  RailMask fenced_rails(std::uint16_t addressed, std::uint16_t current) const {
    if (!precedes(addressed, current)) return 0;
    RailMask fenced = kAnyRail & ~ingress.pending;
    for (unsigned rail = 0; rail < kMaxRails; ++rail) {
      if (unclosed_before[rail] && precedes(addressed, *unclosed_before[rail]))
        fenced &= ~rail_bit(rail);
    }
    return fenced;
  }

  const Duration rail_timeout;
  bool due = false;  // True if the progress pass must call Engine::raise_barriers.

  RailMask to_cancel = 0;  // The rails whose egress endpoints must be closed.
  // Before egress is closed, new posts on it are held back, so that the writes to other peers can
  // finish and need no recovery. `hold_ends` is set during that time.
  Duration longest_hold() const { return rail_timeout / 4; }
  std::optional<Time> hold_ends;
  Pacer cancels;
  List<Sender, Settling> settling;
  // Set while cancelled writes may still be on the wire, to the time when they no longer can.
  std::optional<Time> settles_at;

  bool fence_requested = false;  // Cleared when ingress is next closed, for whatever reason.
  // True while ingress is being closed and its completions drained. Faults on ingress during that
  // time come from the close, and say nothing about a rail.
  bool closing_ingress = false;
  Pacer fences;
  // The rails on which the fence under way has found a copy in flight to another of our NICs.
  RailMask copy_sources = 0;
  // True until `settles_at`, from such a fence or from the late closure of an ingress endpoint. No
  // copy is posted meanwhile.
  bool copies_settling = false;
  List<Inbound, Queried> queried;

  RailMask out_of_service = 0;  // Endpoints::missing(), as far as the engine has acted on it.
  RailMask egress_pending = 0;  // The rails on which the closure of egress is pending.
  Unclosed ingress;
  // For each rail on which closing ingress has ever failed, an ingress epoch that is later than
  // that of every endpoint which the NIC has left open.
  std::array<std::optional<std::uint16_t>, kMaxRails> unclosed_before;
  // Set when a rail goes out of service with its ingress not closed, so that a peer's write may
  // still land through it. An abort waits for the peers to cancel their writes, up to this time.
  std::optional<Time> unfenced_until;

  // How long callers have waited for senders to give up their rings, since the last second without
  // such a wait, and when that was last counted.
  Duration ring_wait{};
  Time ring_wait_counted_at{};
};

}  // namespace weft::engine
