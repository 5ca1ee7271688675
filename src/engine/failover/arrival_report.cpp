// The receiving end's part in recovery: what a fence does to a connection, and the ArrivalReport
// that answers a sender's query. retransmit.cpp has the sender's part.
#include "common/journal.h"
#include "engine/p2p/receiver_impl.h"
#include "engine/p2p/transfer_errors.h"

namespace weft::engine {

bool Inbound::on_query(const wire::ArrivalQuery& query) {
  if (!peer.retransmit_agreed || precedes(query.serial, query_.serial)) return false;
  query_ = query;
  report_due_ = false;
  peer.barriers.queried.remove(*this);
  peer.barriers.queried.push_back(*this);
  peer.barriers.due = true;
  // If the writes were addressed to an older epoch, the fence that ended that epoch will do.
  if (query.wants_fence != 0 && query.posted_in == peer.table.ingress_epoch())
    peer.barriers.request_fence();
  return true;
}

void Inbound::schedule_report() {
  report_due_ = true;
  peer.control.schedule_frames(*this);
}

wire::ArrivalReport Inbound::take_report(std::uint32_t first, std::uint32_t count) {
  const std::uint16_t epoch = peer.table.ingress_epoch();
  report_due_ = false;
  if (query_.wants_to_write != 0) fenced_ = false;
  return {.fenced = static_cast<std::uint8_t>(peer.barriers.fenced_rails(query_.posted_in, epoch)),
          .connection = peer_id,
          .nonce = short_nonce(),
          .first = first,
          .count = static_cast<std::uint16_t>(count),
          .ingress_epoch = epoch,
          .serial = query_.serial,
          .may_write = !fenced_};
}

bool Receiver::on_ingress_closed() {
  const bool writable = sender_may_write_to(nullptr);
  if (peer.retransmit_agreed && !failure()) {
    doubt_end_ = next_ + (rings_.any() ? OfferedRings::kMostEarly : 0);
  } else if (writable || loopback_entries_ > 0 || ingress_queue_.involves(nullptr)) {
    fail(errors::endpoints_closed());
  }
  ingress_queue_.before_fence();
  fenced_ = true;
  set_gate(gate::kNoShortReceive);
  return writable;
}

// Queues again the loopback operations that closing ingress has ended, and counts the copies to the
// GPU that completed but whose arrivals the close has discarded.
void Receiver::on_ingress_drained(RailMask rails, const Unclosed& left) {
  ingress_queue_.on_ingress_closed(rails, left);
  if (failure()) return ingress_queue_.drop_waiting();
  if (rails != kAnyRail) return;
  for (std::uint32_t number = oldest_; number != next(); ++number) {
    if (precedes(number, oldest_)) continue;
    const RecvEntry& open = entry(number);
    if (open.request && open.via_loopback && open.confirmed) take_copy_as_placed(number);
  }
}

// Appends the ArrivalReport to the packet. False if it does not fit.
bool Receiver::write_report(wire::Writer& packet) {
  const std::uint32_t count = writable_count();
  if (packet.room() < sizeof(wire::ArrivalReport) + count) return false;
  packet.put(take_report(oldest_, count));
  for (std::uint32_t number = oldest_; number != oldest_ + count; ++number) {
    if (!precedes(number, next())) {
      packet.put(rings_.early(number).arrived);
    } else {
      packet.put(entry(number).request ? entry(number).arrived : wire::ArrivalReport::kFilled);
    }
  }
  return true;
}

void Receiver::on_placement_confirm(const wire::PlacementConfirm& confirm) {
  const wire::Place place(confirm.place);
  if (failure() || confirm.entry - oldest_ >= (place ? writable_count() : granted_ - oldest_))
    return;
  // If no fence has happened while the entry could be written to, its arrivals are still in the
  // completion queues. A closing sender's confirmation is taken even so, because their rail may go
  // out of service before they are read, and that sender will confirm nothing again.
  if (in_full(confirm.entry) >= doubt_end_ && confirm.on_close == 0) return;
  if (!precedes(confirm.entry, next())) {
    OfferedRings::Early& early = rings_.early(confirm.entry);
    if (early.arrived == 0) early.place = place;
    if (!apply_confirm(early, rings_.slot_size(place), confirm)) return;
    early.confirmed = true;
    early.arrived |= confirm.placed;
    early.rails = kAnyRail;
    return;
  }
  RecvEntry& target = entry(confirm.entry);
  if (!target.request) return;
  if (target.via_loopback) return fail(errors::not_open());
  if (target.place && confirm.size > target.bytes.size())
    return fail_oversized(confirm.size, target);
  if (apply_confirm(target, target.bytes.size(), confirm))
    take_as_placed(confirm.entry, confirm.placed);
}

// Takes the message's size and stripes from a confirmation. If they cannot be right, the connection
// fails and the result is false.
bool Receiver::apply_confirm(Arrivals& target, std::size_t capacity,
                             const wire::PlacementConfirm& confirm) {
  if (confirm.place != 0 && confirm.place != target.place.code) {
    fail(errors::wrong_slot());
  } else if (confirm.size > capacity || confirm.size < target.received || confirm.placed == 0 ||
             ((confirm.placed | target.arrived) & ~confirm.stripes) != 0) {
    fail(errors::protocol_broken("the peer confirmed more than it was granted"));
  }
  if (failure()) return false;
  late_arrivals_ |= confirm.on_close != 0;
  target.size = confirm.size;
  target.expected = confirm.stripes;
  return true;
}

// Counts stripes whose arrivals have not been seen. Which rails carried them is not known, so the
// next flush covers every rail on which the memory is registered.
void Receiver::take_as_placed(std::uint32_t number, std::uint8_t stripes) {
  RecvEntry& target = entry(number);
  journal::note(peer.name, "took entry {} as placed, though an arrival is missing", number);
  target.confirmed = true;
  if (target.memory && target.memory->on_gpu)
    unflushed_ |= target.memory->rails & first_rails(peer.rails.count());
  count_stripes(number, stripes);
}

}  // namespace weft::engine
