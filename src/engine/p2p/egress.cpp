// What Egress does about faults, failed rails and the closing of its endpoints.
#include "engine/p2p/egress.h"

#include "engine/p2p/tagged_protocol.h"
#include "engine/p2p/transfer_errors.h"
#include "engine/p2p/write_protocol.h"

namespace weft::engine {
namespace {

// A message fails once its stripes have had more faults than this in all.
constexpr unsigned kMostStripeFaults = 16 * kMaxRails;
// How long a stripe may wait for a rail on which both ends' buffers are registered.
constexpr std::chrono::seconds kLongestWaitForRail{5};

}  // namespace

Egress::Egress(Endpoints& endpoints, const Memory& scratch, std::uint32_t eager_max,
               std::uint32_t stripe_min)
    : endpoints_(endpoints),
      scratch_(scratch),
      protocol_(protocol_for(endpoints.capabilities())),
      prefers_packets_(endpoints.capabilities().sends_are_cheaper),
      eager_max_(eager_max),
      stripe_min_(stripe_min),
      eager_(endpoints) {}

void Egress::reroute(Peer& peer) {
  eager_.reroute(peer);
  for_each_sender(peer, [&](Sender& sender) {
    check_for_stripe_without_rail(sender);
    const Stripe* lost = sender.posted.find([&](const Stripe& stripe) {
      return stripe.send && peer.rails.state(stripe.rail) == RailState::down;
    });
    if (!lost) return;
    peer.retransmit_agreed ? sender.request_fence() : sender.fail(errors::rail_lost(lost->rail));
  });
}

void Egress::give_up(Peer& peer, Fault fault) {
  for_each_sender(peer, [&](Sender& sender) {
    if (sender.awaiting_report.empty() || sender.peer_has_all()) return;
    const Stripe& stripe = sender.awaiting_report.front();
    sender.fail(errors::transfer_failed(stripe.rail, stripe.source.size(), fault));
  });
}

void Egress::assume_delivered(Sender& sender) {
  if (!sender.peer.retransmit_agreed) return;
  const RailMask rails = sender.expired() ? kAnyRail : ~sender.peer.rails.usable();
  sender.assume_delivered(rails);
  eager_.assume_delivered(sender, rails);
}

void Egress::before_close(const ConnectionTable& senders) {
  closing_ = true;
  senders.for_each([&](Connection& connection) {
    auto& sender = connection.as<Sender>();
    if (sender.posted.empty() || sender.peer.retransmit_agreed) return;
    sender.fail(errors::endpoints_closed());
    with_protocol(protocol_, [&]<class P>() { P::on_stripe_lost(sender, sender.posted.front()); });
  });
  eager_.before_close();
}

void Egress::after_close() {
  eager_.after_close();
  closing_ = false;
}

// Handles a stripe's fault, which makes its rail suspect unless we are closing egress ourselves.
// True if the stripe can be sent again. Otherwise the connection has failed.
bool Egress::recover_from(const Stripe& stripe, Fault fault) {
  Sender& sender = *stripe.sender;
  Peer& peer = sender.peer;
  if (sender.failure()) return false;
  if (closing_) return true;
  if (!peer.retransmit_agreed || !endpoints_.is_retryable(fault) ||
      ++stripe.send->faults > kMostStripeFaults) {
    sender.fail(errors::transfer_failed(stripe.rail, stripe.source.size(), fault));
    return false;
  }
  peer.on_retryable_fault(stripe.rail, fault);
  peer.rails.on_stripe_fault(stripe.rail);
  return true;
}

// Handles a stripe that the provider refused with a fault. It never left, so it can move to another
// rail without a fence.
void Egress::on_refusal(Stripe& stripe, Fault fault) {
  Sender& sender = *stripe.sender;
  // Refusals can come in every progress pass, so only a rail's first fault in each of the rail
  // monitor's rounds counts towards the message's limit.
  if (sender.peer.rails.stripe_fault_in_this_round(stripe.rail) && stripe.send->faults > 0)
    --stripe.send->faults;
  if (!recover_from(stripe, fault)) return;
  stripe.send->lost_on |= rail_bit(stripe.rail);
  sender.reroute(stripe);
}

// Looks for a waiting stripe whose buffers are registered only on rails that are down. Those rails
// may have been marked down wrongly, so they are tried again for a while before the sender fails.
void Egress::check_for_stripe_without_rail(Sender& sender) {
  const Stripe* stuck =
      sender.waiting.find([&](const Stripe& stripe) { return sender.rails_for(stripe) == 0; });
  if (!stuck) return;
  sender.peer.rails.retry_down_rails_now();
  Time& since = stuck->send->no_rail_since;
  if (since == Time{}) since = endpoints_.now();
  if (endpoints_.now() > since + kLongestWaitForRail) sender.fail(errors::no_rail_left());
}

}  // namespace weft::engine
