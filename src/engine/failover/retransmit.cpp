// What the two ends of a connection do about a fence: the sender asks for it, the receiver reports
// what has arrived, and the sender retransmits or confirms the rest. docs/internals/protocol.md
// explains why that is safe.
#include <algorithm>

#include "common/journal.h"
#include "engine/fast_path.h"
#include "engine/p2p/transfer_errors.h"

namespace weft::engine {
namespace {

std::uint8_t bit_of(const Stripe& stripe) {
  return static_cast<std::uint8_t>(1U << wire::WriteImmediate::unpack(stripe.immediate).stripe);
}

}  // namespace

void Sender::hold_for_report(Stripe& stripe) {
  if (trace::Range* range = stripe.range.get()) range->end();
  dequeue(stripe);
  stripe.unlist();
  awaiting_report.push_back(stripe);
  ++peer.stripes_awaiting_report;
  request_fence();
}

void Sender::release_held(Stripe& stripe) {
  assert(peer.stripes_awaiting_report > 0);
  --peer.stripes_awaiting_report;
  release(stripe);
}

void Sender::request_fence() {
  // If the peer's ingress epoch is already newer than that of the latest ArrivalReport, a fence has
  // happened and its report is on the way.
  if (failure() || peer_has_all() || ingress_epoch != peer.ingress_epoch ||
      peer.fence_requested_for == ingress_epoch) {
    return;
  }
  peer.control.push(
      wire::encode(wire::Fence{.ingress_epoch = peer.ingress_epoch, .worker = peer.table.self()}));
  peer.fence_requested_for = ingress_epoch;
  journal::note(peer.name, "asked for a fence of epoch {}", peer.ingress_epoch);
}

// Stops waiting for a posted stripe. Its record stays with the provider until it completes, so the
// caller must first claim one more record to replace it. That claim can throw, and so comes before
// any other change.
void Sender::abandon(Stripe& stripe) {
  if (trace::Range* range = stripe.range.get()) range->end();
  dequeue(stripe);
  peer.rails.on_abandoned(stripe.rail);
  stripe.send = nullptr;
}

// Queues a copy of a lost stripe, on another rail if there is one.
void Sender::retransmit(const Stripe& lost) {
  Stripe& stripe = make_stripe(*lost.send, lost.source, *lost.memory, lost.rail);
  waiting.push_back(stripe);
  stripe.target = lost.target;
  stripe.immediate = lost.immediate;
  peer.count(&stats::Traffic::retries, lost.rail);
  lost.send->lost_on |= rail_bit(lost.rail);
  reroute(stripe);
}

// No stripe is posted between our learning of a new ingress epoch and the arrival of its report. So
// every stripe that is posted now was addressed to the closed endpoints, and can no longer land.
bool Sender::on_report(const wire::ArrivalReport& report, std::span<const std::uint8_t> arrived) {
  if (!peer.retransmit_agreed || (ingress_epoch && !precedes(*ingress_epoch, report.ingress_epoch)))
    return false;
  if (failure()) return true;

  // For each entry in the report, the stripes that have arrived or that we have yet to send.
  std::array<std::uint8_t, kMaxEntries> accounted{};
  std::ranges::copy(arrived, accounted.begin());
  const auto place_of = [&](const Stripe& stripe) {
    return stripe.send->grant->frame.entry - report.first;
  };
  unsigned repeated = 0;
  const auto resolve = [&](const Stripe& stripe) {
    const std::uint32_t place = place_of(stripe);
    // The report starts at the receiver's oldest unretired entry. For an earlier entry, which has
    // had all its stripes, `place` wraps round and so falls outside the report.
    if (place >= arrived.size() || (arrived[place] & bit_of(stripe)) != 0)
      return finish_transfer(*stripe.send);
    retransmit(stripe);
    ++repeated;
  };
  // One more record is needed, because a stripe's copy is made before the stripe is released.
  stripes_.grow();
  for (Stripe& stripe : posted) {
    if (!stripe.send) continue;
    stripes_.grow();
    if (trace::Range* range = stripe.range.get()) range->end();
    resolve(stripe);
    abandon(stripe);
  }
  for (Stripe& stripe : awaiting_report) {
    resolve(stripe);
    release_held(stripe);
  }
  stripes_.shrink();
  ingress_epoch = report.ingress_epoch;

  for (const Stripe& stripe : waiting) {
    if (place_of(stripe) < arrived.size()) accounted[place_of(stripe)] |= bit_of(stripe);
  }
  // A stripe that has neither arrived nor is waiting to be sent has completed here. So it was
  // placed, and the fence discarded its arrival.
  for (std::uint32_t place = 0; place < arrived.size(); ++place) {
    const std::uint32_t entry = report.first + place;
    confirm_placement(entry, grants.written_to(entry).stripes & ~accounted[place], false);
  }
  if (repeated > 0) {
    peer.schedule_rail_check();
    journal::note(peer.name, "retransmits {} stripes in epoch {}", repeated, report.ingress_epoch);
  }
  return true;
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
                                                        .action_code = action_code_of(entry)}));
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
  for (Stripe& stripe : awaiting_report) {
    finish_transfer(*stripe.send);
    release_held(stripe);
  }
}

void Receiver::on_ingress_closed() {
  if (peer.retransmit_agreed && !failure()) {
    for (std::uint32_t number = oldest_; number != next_; ++number) entry(number).in_doubt = true;
  } else if (exposes(nullptr)) {
    fenced_ = true;
    fail(errors::endpoints_closed());
  }
}

// Queues again the loopback operations that the fence ended, and schedules the ArrivalReport for
// the sender.
void Receiver::on_ingress_drained() {
  if (failure()) return ingress_queue_.clear();
  if (!peer.retransmit_agreed) return;
  ingress_queue_.requeue();
  for (std::uint32_t number = oldest_; number != next_; ++number) {
    if (precedes(number, oldest_) || !entry(number).via_loopback || !entry(number).request)
      continue;
    RecvEntry& copied = entry(number);
    if ((copied.arrived & kLoopCompleted) != 0) {
      take_as_placed(number, kLoopArrived);
    } else {
      copied.arrived = 0;
      copied.received = 0;
    }
  }
  report_due_ = true;
  peer.control.schedule_frames(*this);
}

// Appends the ArrivalReport to the packet. False if it does not fit.
bool Receiver::write_report(wire::Writer& packet) {
  const std::uint32_t count = granted_ - oldest_;
  if (packet.room() < sizeof(wire::ArrivalReport) + count) return false;
  packet.put(wire::ArrivalReport{.connection = peer_id,
                                 .nonce = short_nonce(),
                                 .first = oldest_,
                                 .count = static_cast<std::uint16_t>(count),
                                 .ingress_epoch = ingress_.peers.ingress_epoch()});
  for (std::uint32_t number = oldest_; number != granted_; ++number) {
    packet.put(entry(number).request ? entry(number).arrived : wire::ArrivalReport::kFilled);
  }
  report_due_ = false;
  return true;
}

void Receiver::on_placement_confirm(const wire::PlacementConfirm& confirm) {
  if (failure() || confirm.entry - oldest_ >= granted_ - oldest_) return;
  RecvEntry& target = entry(confirm.entry);
  // If no fence has happened while the entry was open, its arrivals are still in the completion
  // queues, and the confirmation is not needed.
  if (!target.request || !target.in_doubt) return;
  if (target.via_loopback || confirm.size > target.bytes.size() || confirm.size < target.received ||
      confirm.stripes == 0 || ((confirm.placed | target.arrived) & ~confirm.stripes) != 0) {
    return fail(errors::protocol_broken("the peer confirmed more than it was granted"));
  }
  late_arrivals_ |= confirm.on_close != 0;
  target.size = confirm.size;
  target.expected = confirm.stripes;
  take_as_placed(confirm.entry, confirm.placed);
}

// Counts stripes whose arrivals a fence has discarded. Which rails carried them is not known, so
// the next flush covers every rail.
void Receiver::take_as_placed(std::uint32_t number, std::uint8_t stripes) {
  RecvEntry& target = entry(number);
  journal::note(peer.name, "took entry {} as placed, though an arrival is missing", number);
  target.confirmed = true;
  if (target.memory && target.memory->on_gpu) unflushed_ |= first_rails(peer.rails.count());
  count_stripes(number, stripes);
}

}  // namespace weft::engine
