// A workaround for TCP, where every packet costs a system call at each end. A sender that is
// sending eagerly, and has credit to spare, needs no grant for its next small message. So its
// receiver holds grants back, and several of them then share one packet.
#pragma once

#include "engine/p2p/eager_rx.h"
#include "engine/peer/peer.h"

namespace weft::engine {

class GrantHold;
class Receiver;

// The holds of all of a worker's receivers.
struct GrantHolds {
  // Grants are held only if there is a backstop thread. Without one, a caller that posted a receive
  // and then stopped calling would hold that grant for ever.
  GrantHolds(const Capabilities& capabilities, bool backstop)
      : enabled(capabilities.posts_are_costly && !capabilities.tagged && backstop) {}

  // Releases the grants of each receiver that has had no receive or arrival between two timer runs.
  void run_timers();

  const bool enabled;
  List<GrantHold> active;  // The receivers that are holding grants now.
};

// Decides when one receiver holds its grants.
class GrantHold : public ListItem<> {
 public:
  explicit GrantHold(Receiver& receiver) : receiver_(receiver) {}

  // Called when the receiver is about to write grants. True if it should hold them, and write
  // nothing for now.
  bool should_hold(GrantHolds& holds, unsigned credit_lent, bool report_due) {
    releasing_ |= !latest_was_eager_ || credit_lent <= kCreditToHold || report_due;
    idle_timer_runs_ = 0;
    releasing_ ? unlist() : holds.active.ensure_listed(*this);
    return !releasing_;
  }
  void on_grants_written(bool all) { releasing_ = !all; }

  // Called when a message fills an entry. True if the held grants must be sent now. Usually they
  // can wait for the caller's next receive, so that sending them does not delay this message on its
  // way to the caller.
  bool on_fill(bool by_eager_packet, const EagerRx& eager) {
    latest_was_eager_ = by_eager_packet;
    if (!listed()) return false;
    idle_timer_runs_ = 0;
    return !by_eager_packet || eager.lent() <= kCreditToHold / 2;
  }

 private:
  friend GrantHolds;

  // Grants are held only while the sender has more eager credits than this.
  static constexpr unsigned kCreditToHold = 4;

  Receiver& receiver_;
  std::uint8_t idle_timer_runs_ = 0;  // Timer runs since the last receive or arrival.
  // True from the decision to send the grants until all are written, which may take several
  // packets.
  bool releasing_ = false;
  bool latest_was_eager_ = false;  // True if the latest message was copied from an eager packet.
};

}  // namespace weft::engine
