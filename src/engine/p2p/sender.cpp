#include "engine/p2p/sender.h"

#include "engine/p2p/errors.h"
#include "engine/p2p/sending.h"
#include "engine/p2p/tagged_protocol.h"

namespace weft::engine {

Sender::Sender(const Identity& identity, SenderPools& pools, unsigned rails)
    : Connection(identity),
      grants(pools.grants),
      pools_(pools),
      sends_(pools.sends, kMaxEntries),
      stripes_(pools.stripes, kMaxEntries * rails) {}

Sender::~Sender() {
  link.account.receiver_wait_ns += waited(std::chrono::steady_clock::now()).count();
  drop_waiting();
  for (Stripe& stripe : posted) release_posted(stripe);
  for (Stripe& stripe : broken) release_broken(stripe);
  for (Send& send : requests_) {
    if (RequestNotes* notes = send.notes.get(); notes && send.pending > 0) {
      mark_abandoned(*this, notes->label);
      SenderTimeline::finished(*notes);
    }
    release(send);
  }
  if (SenderTimeline* traced = timeline.get()) traced->closed(*this);
}

void Sender::aim_at_scratch(Grant& grant) const {
  grant.frame.address = link.scratch;
  grant.rails = kAnyRail;
  for (unsigned rail = 0; rail < link.rails; ++rail)
    grant.keys[rail] = link.routes[rail].scratch_key;
}

RailMask Sender::last_resort(RailMask registered) {
  RailMask rails = link.health.best_of(registered);
  if (rails == 0) rails = registered & first_rails(link.rails);  // It will wait.
  if (rails == 0) fail(errors::no_rail_left());
  return rails;
}

RailMask Sender::rails_for(const Stripe& stripe) const {
  const Grant* grant = stripe.send->grant;  // A tagged message's receive is on one rail only.
  return grant ? link.health.best_of(grant->rails & stripe.memory->rails) : 0;
}

bool Sender::reroute(Stripe& stripe) {
  const RailMask rails = rails_for(stripe);
  if (rails == 0) {
    if (!link.repairs) fail(errors::no_rail_left());
    return false;
  }
  if ((rails & ~stripe.send->lost_on) == 0) stripe.send->lost_on = 0;
  dequeue(stripe);
  enqueue(stripe, pick_rail(link, rails & ~stripe.send->lost_on,
                            static_cast<std::uint32_t>(stripe.source.size())));
  return true;
}

Send& Sender::start_tagged(Buffer buffer, Grant* grant, bool by_tag, const Memory& scratch) {
  const bool empty = buffer.bytes.empty();
  Send& send = grant ? start(buffer, 1) : start_eager(buffer, nullptr);
  Stripe& stripe = make_stripe(send, empty ? scratch.bytes.first(0) : buffer.bytes,
                               empty ? scratch : *buffer.memory,
                               grant ? tagged_rail(grant->frame.entry, link) : 0);
  stripe.target =
      grants.address() + (by_tag ? static_cast<std::uint32_t>(buffer.tag) : grant->frame.entry);
  stripe.immediate = grant ? 0 : kSentEarly;
  stripe.ingress_epoch = grant ? grant->frame.ingress_epoch : grants.ingress_epoch();
  waiting.push_back(stripe);
  if (grant) grants.spend(*grant);
  return send;
}

void Sender::drop_waiting() {
  for (Stripe& stripe : waiting) {
    dequeue(stripe);
    release(stripe);
  }
}

Wait Sender::waits_for() const {
  if (!waiting.empty()) return Wait::queue;
  if (unfinished()) return Wait::completion;
  return refused_at_ == counters.messages && has_room() ? Wait::grant : Wait::nothing;
}

std::optional<std::uint32_t> Sender::given() const {
  if (unfinished()) return {};
  return static_cast<std::uint32_t>(counters.messages);
}

bool Sender::unfinished() const {
  return requests_.find([](const Send& send) { return send.pending > 0; }) != nullptr;
}

}  // namespace weft::engine
