// The parts of Sender that are not inlined into NCCL's calls: set-up, tear-down, the search for
// a grant, and the choice of another rail. sender_impl.h has what runs for every message.
#include "engine/p2p/sender.h"

#include "engine/p2p/sender_impl.h"
#include "engine/p2p/transfer_errors.h"
#include "engine/peer/peer_table.h"

namespace weft::engine {

bool SenderPools::awaits_completion_on(RailMask rails) const {
  for (unsigned rail = 0; rail < kMaxRails; ++rail) {
    if (has_rail(rails, rail) && posted[rail] > abandoned[rail]) return true;
  }
  return false;
}

void SenderPools::free_orphan(Stripe& stripe) {
  orphan_records.give_back(stripe);
  orphan_records.shrink();
}

Sender::Sender(const Identity& identity, SenderPools& pools, unsigned rails)
    : Connection(identity),
      mailbox_(is_rma() ? std::nullopt : pools.mailboxes.take()),
      grants(pools.grants, mailbox_ ? mailbox_->mailbox : nullptr, nonce),
      pools_(pools),
      sends_(pools.sends, kMaxEntries),
      stripes_(pools.stripes, kMaxEntries * rails) {}

Sender::~Sender() {
  peer.counters.receiver_wait_ns += waited(pools_.clock.now()).count();
  drop_waiting();
  for (Stripe& stripe : posted) release_posted(stripe);
  if (recovery_) leave_recovery(*recovery_);
  for (Stripe& stripe : lost) release(stripe);
  for (Send& send : requests_) {
    if (RequestTrace* trace_state = send.trace_state.get(); trace_state && send.pending > 0) {
      mark_abandoned(*this, trace_state->label);
      SenderTracer::finished(*trace_state);
    }
    if (send.staged) pools_.staging.give_back(send.copy);
    discard(send);
  }
  if (mailbox_) pools_.mailboxes.give_back(*mailbox_);
  assert(request_count_ == 0);
  if (SenderTracer* traced = tracer.get()) traced->closed(*this);
}

wire::MailboxAddress Sender::mailbox_address() const {
  return mailbox_ ? mailbox_->address() : wire::MailboxAddress{};
}

void Sender::review_gate() {
  const bool plain = may_send_plainly();
  set_gate(gate::kNoPlainSend, !plain);
  if (plain) {
    plain_immediate_ =
        wire::WriteImmediate{.connection = peer_id, .generation = peer_generation, .last = true}
            .pack();
  }
}

// A standing grant is preferred to a mailed one, because using it is how the receiver learns that
// it can stop mailing them.
GrantRecord* Sender::look_in_mailbox(const Buffer& buffer) {
  if (const wire::Place place = grants.standing_place(buffer, peer.ingress_epoch))
    return &grants.issue(place, buffer);
  while (const wire::MailedGrant* mail = grants.read_mail()) {
    allow_epoch(mail->ingress_epoch);
    if (!grants.add(*mail, pools_.binds_rings)) {
      fail(errors::too_many_grants());
      break;
    }
    if (GrantRecord* grant = grants.oldest_with(buffer.tag)) return grant;
  }
  return nullptr;
}

void Sender::on_finished(Send& send, unsigned rail) {
  if (&send == timed_) stop_timing(rail);
  if (RequestTrace* trace_state = send.trace_state.get()) SenderTracer::finished(*trace_state);
  if (!std::exchange(send.staged, false)) return;
  pools_.staging.give_back(send.copy);
  if (send.released) discard(send);
}

// A request that the caller has not released shows that it is aborting. Otherwise an abort looks
// like any other close, so the wait must be short: it allows for one failover, and not for an
// outage. The limit triples while the peer answers, because a rail that carries probes but no data
// takes over 2 s to be given up.
bool Sender::must_linger() const {
  const Duration limit =
      std::max<Duration>(3 * peer.barriers.rail_timeout, std::chrono::seconds(1)) *
      (peer.rails.answering() ? 3 : 1);
  // Until the peer monitor's next check, `stall.intervals` is of the wait before the newest send.
  const bool in_time = stall.messages_at_last_check != counters.messages ||
                       stall.intervals <= limit / kLivenessInterval;
  return !is_over() && in_time && !requests_.empty() &&
         !requests_.find([](const Send& send) { return !send.released; });
}

void Sender::redirect_to_scratch(GrantRecord& grant) const {
  grant.frame.address = peer.scratch;
  grant.rails = 0;
  for (unsigned rail = 0; rail < peer.rails.count(); ++rail) {
    grant.keys[rail] = peer.paths[rail].scratch_key;
    if (grant.keys[rail] != kNoKey) grant.rails |= rail_bit(rail);
  }
}

RailMask Sender::fallback_rails(RailMask registered) {
  RailMask rails = peer.rails.best_of(registered);
  // If all the buffers' rails are down, the stripes are queued on them, and wait for one to return.
  if (rails == 0) rails = registered & first_rails(peer.rails.count());
  if (rails == 0) fail(errors::no_rail_left());
  return rails;
}

RailMask Sender::rails_for(const Stripe& stripe) const {
  // A tagged message has no rails to move to, because its receive is posted on one rail only.
  return peer.rails.best_of(stripe.send->rails & stripe.memory->rails);
}

bool Sender::reroute(Stripe& stripe) {
  const RailMask rails = rails_for(stripe);
  if (rails == 0) {
    if (!peer.retransmit_agreed) fail(errors::no_rail_left());
    return false;
  }
  if ((rails & ~stripe.send->lost_on) == 0) stripe.send->lost_on = 0;
  dequeue(stripe);
  enqueue(stripe, peer.rails.pick(rails & ~stripe.send->lost_on,
                                  static_cast<std::uint32_t>(stripe.source.size())));
  return true;
}

void Sender::on_abandoned_returned(const Stripe& stripe) {
  peer.rails.on_abandoned_returned(stripe.rail);
  --pools_.abandoned[stripe.rail];
}

void Sender::release_posted(Stripe& stripe) {
  on_returned(stripe);
  if (!stripe.send) {
    on_abandoned_returned(stripe);
    release(stripe);
    return stripes_.shrink();
  }
  if (trace::Range* range = stripe.range.get()) range->end();
  dequeue(stripe);
  release(stripe);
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

Obstacle Sender::obstacle() const {
  if (!unfinished()) return Obstacle::none;
  if (recovery_ && (recovery_->unanswered_intervals > 2 * kIntervalsPerSecond ||
                    recovery_->reported_epoch.value_or(peer.ingress_epoch) != peer.ingress_epoch))
    return Obstacle::missing_answer;
  if (recovery_ && recovery_->reported_epoch && !lost.empty()) return Obstacle::no_barrier;
  if (waiting.find(
          [&](const Stripe& stripe) { return stripe.send->rails != 0 && !rails_for(stripe); }))
    return Obstacle::no_rail;
  // A single fault may come from a neighbour's fence, and says nothing about the path.
  if (recovery_ || stall.fault_intervals > 1) return Obstacle::undelivered;

  // The sends are only queued behind others if each of their rails is delivering. The rail of an
  // eager packet is not known here, so for one of those any rail will do.
  RailMask rails = 0;
  for (const List<Stripe>* stripes : {&waiting, &posted}) {
    for (const Stripe& stripe : *stripes) rails |= stripe.send ? rail_bit(stripe.rail) : 0;
  }
  return stall.moving != 0 && (rails & ~stall.moving) == 0 ? Obstacle::none : Obstacle::undelivered;
}

std::uint64_t Sender::finished_work() const {
  // Each message counts as more stripes than it can have, so the count never falls.
  std::uint64_t finished = counters.messages * (kMaxRails + 1);
  for (const Send& send : requests_) finished -= send.pending;
  return finished;
}

std::optional<std::uint32_t> Sender::sent_count() const {
  if (unfinished()) return {};
  return static_cast<std::uint32_t>(counters.messages);
}

bool Sender::unfinished() const {
  return requests_.find([](const Send& send) { return send.pending > 0; }) != nullptr;
}

void fail_later_messages(Peer& peer, std::uint64_t number) {
  if (!peer.table.capabilities().sequenced) return;
  for_each_sender(peer, [&](Sender& sender) {
    if (sender.latest_message > number) sender.fail(errors::endpoints_closed());
  });
}

}  // namespace weft::engine
