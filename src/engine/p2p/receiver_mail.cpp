// How a Receiver makes up for mail that may have been lost or overwritten: it sends the grants
// again, in packets.
#include "engine/p2p/receiver.h"

namespace weft::engine {

// Without failover, nothing would move work off a rail on which mail is stuck.
void Receiver::on_mailbox_address(const wire::MailboxAddress& address) {
  mailbox_ = address;
  mailbox_.rails &=
      peer.retransmit_agreed ? ingress_.mailer.rails() & first_rails(wire::kMailRails) : 0;
}

void Receiver::repeat_grant(RecvEntry& granted) {
  if (!std::exchange(granted.repeat_due, true)) ++repeats_due_;
  peer.control.schedule_frames(*this);
}

// A sender that has missed a ring's progress, or has lost its binding, needs mailed grants again.
void Receiver::repeat_grants_before(std::uint32_t end) {
  for (std::uint32_t number = oldest_; precedes(number, end); ++number) {
    RecvEntry& open = entry(number);
    if (!open.request || open.in_packet) continue;
    repeat_grant(open);
    if (open.place) rings_.distrust_sender();
  }
}

void Receiver::doubt_mail() {
  rings_.distrust_sender();
  repeat_grants_before(granted_);
}

// Mail that has completed can still be lost, if an older write to the same cell lands after it. So
// any grant that has gone unused for a whole interval is sent again, once.
void Receiver::on_liveness_interval() {
  if (mailbox_.rails != 0) repeat_grants_before(std::exchange(granted_at_last_interval_, granted_));
}

}  // namespace weft::engine
