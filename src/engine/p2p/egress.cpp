// What Egress does about faults, failed rails and the closing of its endpoints.
#include "engine/p2p/egress.h"

#include "engine/p2p/tagged_protocol.h"
#include "engine/p2p/transfer_errors.h"
#include "engine/p2p/write_protocol.h"

namespace weft::engine {

Egress::Egress(Endpoints& endpoints, SenderPools& pools, const Memory& scratch,
               std::uint32_t eager_max, StripeSizes stripe_sizes, std::uint32_t max_message)
    : endpoints_(endpoints),
      pools_(pools),
      scratch_(scratch),
      protocol_(protocol_for(endpoints.capabilities())),
      prefers_packets_(endpoints.capabilities().sends_are_cheaper),
      eager_max_(eager_max),
      stripe_sizes_(stripe_sizes),
      largest_whole_(std::min(2 * stripe_sizes.idle - 1, max_message)),
      send_depth_(endpoints.capabilities().send_depth),
      eager_(endpoints) {}

// Takes back a stripe that write_whole() had counted as posted, and has it wait.
void Egress::queue_refused(Stripe& stripe, Fault fault) {
  Sender& sender = *stripe.sender;
  stripe.unlist();
  sender.on_returned(stripe);
  sender.counters.uncount_transfer(stripe.rail, stripe.source.size());
  if (fault) on_refusal(stripe, fault);
  sender.waiting.push_back(stripe);
  sender.block();
}

void Egress::reroute(Peer& peer) {
  eager_.reroute(peer);
  const RailMask down = peer.rails.down();
  for_each_sender(peer, [&](Sender& sender) {
    // Waiting stripes move here, even if no rail has room for them, so that each rail is judged by
    // the work that is really meant for it. If a stripe's buffers are registered only on rails that
    // are down, those are tried again without waiting for their hold-out time.
    for (Stripe& stripe : sender.waiting) {
      const bool stays = has_rail(peer.rails.usable(), stripe.rail) || peer.rails.unreachable();
      if (!stays && !sender.reroute(stripe)) peer.rails.retry_down_rails_now();
    }
    const Stripe* stuck = sender.posted.find(
        [&](const Stripe& stripe) { return stripe.send && has_rail(down, stripe.rail); });
    if (!stuck) return;
    if (!peer.retransmit_agreed) return sender.fail(errors::rail_lost(stuck->rail));
    sender.give_up(down);
    sender.advance_recovery();
  });
}

void Egress::assume_delivered(Sender& sender) {
  if (!sender.peer.retransmit_agreed) return;
  const RailMask rails = sender.expired() ? kAnyRail : ~sender.peer.rails.usable();
  sender.assume_delivered(rails);
  eager_.assume_delivered(sender, rails);
}

void Egress::before_close(const ConnectionTable& senders, RailMask rails) {
  closing_ = rails;
  senders.for_each([&](Connection& connection) {
    auto& sender = connection.as<Sender>();
    if (sender.peer.retransmit_agreed) return;
    const Stripe* first =
        sender.posted.find([&](const Stripe& stripe) { return has_rail(rails, stripe.rail); });
    if (!first) return;
    sender.fail(errors::endpoints_closed());
    with_protocol(protocol_, [&]<class P>() { P::on_stripe_lost(sender, *first); });
  });
  eager_.before_close();
}

void Egress::after_close(const ConnectionTable& senders, RailMask rails, const Unclosed& left) {
  closing_ = 0;
  const RailMask let_go = rails & ~left.pending;
  eager_.after_close(rails, left);
  for (Stripe& stripe : pools_.orphans) {
    if (has_rail(let_go, stripe.rail)) pools_.free_orphan(stripe);
  }
  senders.for_each(
      [&](Connection& connection) { connection.as<Sender>().on_egress_closed(rails, left); });
}

// Keeps a stripe that has had a fault for the receiver's ArrivalReport. One that nothing waits for,
// or whose fault cannot be recovered from, is only freed.
void Egress::on_failed_or_abandoned(Stripe& stripe, Fault fault) {
  if (!stripe.sender) return pools_.free_orphan(stripe);
  Sender& sender = *stripe.sender;
  if (stripe.send && sender.peer.retransmit_agreed &&
      endpoints_.capabilities().close_cancels_writes && !endpoints_.is_retryable(fault)) {
    sender.on_stripe_failed(stripe,
                            errors::transfer_failed(stripe.rail, stripe.source.size(), fault));
  } else if (stripe.send && recover_from(stripe, fault)) {
    sender.on_stripe_failed(stripe, {});
  } else {
    sender.release_posted(stripe);
  }
  sender.advance_recovery();
}

// Handles a stripe's fault, which makes its rail suspect unless we are closing egress ourselves.
// True if the stripe can be sent again. Otherwise the connection has failed.
bool Egress::recover_from(const Stripe& stripe, Fault fault) {
  Sender& sender = *stripe.sender;
  Peer& peer = sender.peer;
  if (sender.failure()) return false;
  if (has_rail(closing_, stripe.rail)) return true;
  if (!peer.retransmit_agreed || !endpoints_.is_retryable(fault)) {
    sender.fail(errors::transfer_failed(stripe.rail, stripe.source.size(), fault));
    return false;
  }
  sender.stall.on_fault(fault);
  peer.on_retryable_fault(stripe.rail, fault);
  peer.rails.on_data_fault(stripe.rail);
  return true;
}

// Handles a stripe that the provider refused with a fault. It never left, so it can move to another
// rail without a barrier.
void Egress::on_refusal(Stripe& stripe, Fault fault) {
  Sender& sender = *stripe.sender;
  if (!recover_from(stripe, fault)) return;
  stripe.send->avoid(stripe.rail);
  sender.reroute(stripe);
}

}  // namespace weft::engine
