// How a sender recovers from lost writes: it stops writing, sees to it that those writes can no
// longer land, asks the receiver what has arrived, and retransmits or confirms the rest.
// docs/internals/protocol.md explains why that is safe.
#include <algorithm>

#include "common/journal.h"
#include "engine/p2p/sender_impl.h"
#include "engine/peer/peer_table.h"

namespace weft::engine {
namespace {

std::uint8_t bit_of(const Stripe& stripe) {
  return static_cast<std::uint8_t>(1U << wire::WriteImmediate::unpack(stripe.immediate).stripe);
}

bool is_awaited(const Stripe& stripe) { return stripe.send != nullptr; }

}  // namespace

// `posted_in` is the peer's ingress epoch to which the stripes that are now posted were addressed.
Sender::Recovery& Sender::begin_recovery(std::uint16_t posted_in) {
  if (!recovery_) {
    recovery_ = Recovery{.posted_in = posted_in};
    ++peer.recovering_senders;
    set_gate(gate::kNoPlainSend);
  }
  return *recovery_;
}

// A connection that has failed or is closing asks for no fence. If its NIC has not cancelled its
// lost writes, the peer is therefore not told that they have ended.
void Sender::leave_recovery(const Recovery& recovery) {
  --peer.recovering_senders;
  if (lost.empty() || peer_has_all() || !peer.table.capabilities().close_cancels_writes) return;
  if (!recovery.needs_fence()) return;
  peer.uncancelled_rails |= recovery.closing | recovery.uncancellable;
  peer.uncancelled_deadline = Deadline(peer.table.patience());
}

void Sender::end_recovery() {
  if (recovery_) leave_recovery(*recovery_);
  recovery_.reset();
  if (!waiting.empty()) block();
  peer.acknowledge_if_due();
}

// Keeps a stripe that is on no list until a report says whether it arrived, and asks for the
// barrier that it needs.
void Sender::add_lost(Stripe& stripe) {
  Recovery& recovery = begin_recovery(peer.ingress_epoch);
  lost.push_back(stripe);
  if (peer.table.capabilities().close_cancels_writes) {
    recovery.uncancelled |= rail_bit(stripe.rail);
    peer.barriers.request_cancel(rail_bit(stripe.rail));
  } else {
    recovery.uncancellable |= rail_bit(stripe.rail);
  }
}

void Sender::on_stripe_failed(Stripe& stripe, const std::optional<Error>& fatal_error) {
  if (trace::Range* range = stripe.range.get()) range->end();
  on_returned(stripe);
  dequeue(stripe);
  stripe.unlist();
  add_lost(stripe);
  if (fatal_error && recovery_) recovery_->fatal_error = fatal_error;
}

// Stops waiting for a posted stripe. Its record stays with the provider until it completes, so the
// caller must first claim one more record to replace it. That claim can throw, and so comes before
// any other change.
void Sender::abandon(Stripe& stripe) {
  if (trace::Range* range = stripe.range.get()) range->end();
  dequeue(stripe);
  peer.rails.on_stripe_unposted(stripe.rail);
  peer.rails.on_abandoned(stripe.rail);
  ++pools_.abandoned[stripe.rail];
  stripe.send = nullptr;
}

Stripe& Sender::copy_of(const Stripe& original) {
  Stripe& stripe = make_stripe(*original.send, original.source, *original.memory, original.rail);
  stripe.target = original.target;
  stripe.immediate = original.immediate;
  return stripe;
}

void Sender::give_up(RailMask rails) {
  for (Stripe& stripe : posted) {
    if (!stripe.send || !has_rail(rails, stripe.rail)) continue;
    stripes_.grow();
    Stripe& copy = copy_of(stripe);
    dequeue(copy);
    abandon(stripe);
    add_lost(copy);
  }
}

void Sender::on_egress_closed(RailMask rails, const Unclosed& left) {
  if (peer.retransmit_agreed) give_up(rails);
  for (Stripe& stripe : posted) {
    if (!has_rail(rails, stripe.rail)) continue;
    has_rail(left.pending, stripe.rail) ? orphan(stripe) : release_posted(stripe);
  }
  if (!recovery_) return;
  Recovery& recovery = *recovery_;
  if (const RailMask closed = (recovery.uncancelled | recovery.closing) & rails) {
    recovery.uncancelled &= ~closed;
    recovery.closing = (recovery.closing & ~closed) | (closed & left.pending);
    recovery.uncancellable |= closed & left.failed;
    // The answer to an earlier query may have been written before the writes were cancelled.
    recovery.query_ticket.reset();
    peer.barriers.settling.ensure_listed(*this);
  }
  advance_recovery();
}

// Hands the record of a stripe that the provider still holds over to the worker, so that it can
// outlive this connection.
void Sender::orphan(Stripe& stripe) {
  if (stripe.send) {
    stripes_.grow();
    abandon(stripe);
  }
  on_returned(stripe);
  on_abandoned_returned(stripe);
  pools_.load -= load_of(stripe);
  stripe.sender = nullptr;
  stripe.unlist();
  stripes_.transfer_one_to(pools_.orphan_records);
  pools_.orphans.push_back(stripe);
}

void Sender::on_peer_fence(std::uint16_t previous_epoch, bool arrivals_lost) {
  set_gate(gate::kNoPlainSend);
  if (!peer.retransmit_agreed) return;
  if (!recovery_ && !posted.find(is_awaited) && !(arrivals_lost && grants.has_unretired_writes()))
    return;
  Recovery& recovery = begin_recovery(previous_epoch);
  if (recovery.reported_epoch) recovery.query_ticket.reset();
  give_up(kAnyRail);
  advance_recovery();
}

void Sender::request_resumption() {
  begin_recovery(peer.ingress_epoch);
  advance_recovery();
}

void Sender::advance_recovery() {
  if (!recovery_) return;
  Recovery& recovery = *recovery_;
  // A fence ends the writes on every rail, so there is no use in waiting for the others.
  if (recovery.needs_fence() && !peer.table.capabilities().close_cancels_writes) give_up(kAnyRail);
  if (recovery.uncancelled != 0 || ListItem<Settling>::listed() || posted.find(is_awaited)) return;
  if (failure() || peer_has_all() ||
      (lost.empty() && recovery.reported_epoch == peer.ingress_epoch)) {
    return end_recovery();
  }
  if (recovery.query_ticket) return;
  ++query_serial_;
  recovery.unanswered_intervals = 0;
  queue_query(recovery);
}

void Sender::queue_query(Recovery& recovery) {
  const bool wants_fence = recovery.needs_fence() && !lost.empty();
  recovery.query_ticket = peer.control.push(
      wire::encode(wire::ArrivalQuery{.wants_fence = wants_fence,
                                      .connection = peer_id,
                                      .nonce = short_nonce(),
                                      .serial = query_serial_,
                                      .posted_in = recovery.posted_in,
                                      .known_epoch = peer.ingress_epoch,
                                      .wants_to_write = !lost.empty() || !waiting.empty()}));
  if (wants_fence) journal::note(peer.name, "asked for a fence of epoch {}", recovery.posted_in);
}

// A query is repeated once a second. A sick NIC may have acknowledged and then lost it or its
// answer, and an answer that found no barrier may find one later.
void Sender::on_liveness_interval() {
  advance_recovery();
  if (!recovery_ || !recovery_->query_ticket) return;
  if (++recovery_->unanswered_intervals % kIntervalsPerSecond == 0 &&
      peer.control.settled(*recovery_->query_ticket)) {
    queue_query(*recovery_);
  }
}

// Nothing has been posted since the query was sent, so the report covers every write that we have
// made.
bool Sender::on_report(const wire::ArrivalReport& report, std::span<const std::uint8_t> arrived) {
  if (!recovery_ || !recovery_->query_ticket || report.serial != query_serial_) return false;
  Recovery& recovery = *recovery_;
  if (recovery.fatal_error && report.ingress_epoch == recovery.posted_in)
    fail(*recovery.fatal_error);
  if (failure()) return true;
  const RailMask may_land = (recovery.closing | recovery.uncancellable) & ~RailMask{report.fenced};
  const auto place_of = [&](const Stripe& stripe) { return stripe.send->entry - report.first; };

  unsigned repeated = 0;
  for (Stripe& stripe : lost) {
    const std::uint32_t place = place_of(stripe);
    // The report starts at the receiver's oldest unretired entry. For an earlier entry, which has
    // had all its stripes, `place` wraps round and so falls outside the report.
    if (place >= arrived.size() || (arrived[place] & bit_of(stripe)) != 0) {
      finish_transfer(*stripe.send);
      release(stripe);
    } else if (!has_rail(may_land, stripe.rail)) {
      retransmit(stripe);
      ++repeated;
    }
  }
  if (repeated > 0) {
    peer.schedule_rail_check();
    journal::note(peer.name, "retransmits {} stripes in epoch {}", repeated, report.ingress_epoch);
  }

  // A stripe that has not arrived, and that we no longer hold, has completed here. So it was
  // placed, and a fence discarded its arrival.
  std::array<std::uint8_t, kMaxEntries> accounted{};
  std::ranges::copy(arrived, accounted.begin());
  for (const List<Stripe>* stripes : {&waiting, &lost}) {
    for (const Stripe& stripe : *stripes) {
      if (place_of(stripe) < arrived.size()) accounted[place_of(stripe)] |= bit_of(stripe);
    }
  }
  for (std::uint32_t place = 0; place < arrived.size(); ++place) {
    const std::uint32_t entry = report.first + place;
    confirm_placement(entry, grants.written_to(entry).stripes & ~accounted[place], false);
  }

  if (report.may_write != 0) ingress_epoch = report.ingress_epoch;
  recovery.reported_epoch = report.ingress_epoch;
  recovery.unanswered_intervals = 0;
  if (precedes(report.ingress_epoch, peer.ingress_epoch)) recovery.query_ticket.reset();
  advance_recovery();
  return true;
}

// Queues a lost stripe again, on another rail if there is one.
void Sender::retransmit(Stripe& stripe) {
  stripe.unlist();
  waiting.push_back(stripe);
  enqueue(stripe, stripe.rail);
  peer.count(&stats::Traffic::retries, stripe.rail);
  stripe.send->avoid(stripe.rail);
  reroute(stripe);
}

void Sender::confirm_placement(std::uint32_t entry, std::uint8_t placed, bool on_close) {
  if (placed == 0) return;
  const Written written = grants.written_to(entry);
  peer.control.push(wire::encode(wire::PlacementConfirm{.placed = placed,
                                                        .connection = peer_id,
                                                        .nonce = short_nonce(),
                                                        .entry = entry,
                                                        .size = written.size,
                                                        .stripes = written.stripes,
                                                        .on_close = on_close,
                                                        .action_code = action_code_of(entry),
                                                        .place = written.place.code}));
}

void Sender::confirm_all_placements() {
  if (!peer.retransmit_agreed || failure() || peer_has_all()) return;
  for (std::uint32_t entry = grants.oldest_unretired(); entry != grants.first_unseen_entry();
       ++entry) {
    confirm_placement(entry, grants.written_to(entry).stripes, true);
  }
}

void Sender::assume_delivered(RailMask rails) {
  for (Stripe& stripe : posted) {
    Send* send = stripe.send;
    if (!send || !has_rail(rails, stripe.rail)) continue;
    stripes_.grow();
    abandon(stripe);
    finish_transfer(*send);
  }
  for (Stripe& stripe : lost) {
    finish_transfer(*stripe.send);
    release(stripe);
  }
}

}  // namespace weft::engine
