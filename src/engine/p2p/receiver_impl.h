// The functions of Receiver that run for every message.
#pragma once

#include "engine/p2p/placement.h"
#include "engine/p2p/receiver.h"
#include "engine/p2p/tagged_protocol.h"
#include "engine/p2p/transfer_errors.h"
#include "engine/p2p/write_protocol.h"

namespace weft::engine {

inline bool Receiver::find_room(unsigned entries) {
  if (receives_ == kMaxReceives || next() - oldest_ + entries > kMaxEntries) return false;
  // EFA does not guard its completion queues against overrun, and each entry can add one completion
  // to each rail's queue. So the worker's open entries are limited.
  const ArrivalRoom& room = ingress_.capabilities.arrival_room;
  if (ingress_.unfilled + entries <= room.for_depth) return true;
  if (unfilled_ > 0) return false;
  // A connection's only receive must not wait for another connection's receives to finish, because
  // those may depend on it. Such a receive may use all the room in the completion queues that RMA
  // teams have not reserved, and fails beyond that.
  const unsigned limit = room.in_all - ingress_.reserved;
  if (ingress_.unfilled + entries > limit) fail(errors::too_many_receives(limit));
  return !failure();
}

// True if a receive of this one buffer, which has a registration, is valid and fits at once.
inline bool Receiver::is_plain(const Buffer& buffer) const {
  return buffer.bytes.size() - 1 < kMaxMessage && buffer.memory->contains(buffer.bytes) &&
         receives_ != kMaxReceives && next() - oldest_ != kMaxEntries &&
         ingress_.unfilled < ingress_.capabilities.arrival_room.for_depth;
}

inline Request& Receiver::open_request(unsigned pending, unsigned count) {
  Request& request = request_records_.take();
  request.connection = this;
  request.pending = pending;
  request.count = count;
  requests_.push_back(request);
  return request;
}

// Frees entries, oldest first, and stops at the first that is unfilled or has yet to be granted.
inline void Receiver::retire() {
  for (; oldest_ != granted_ && !entry(oldest_).request && !entry(oldest_).repeat_due; ++oldest_) {
    entry_records_.give_back(entry(oldest_));
  }
}

// Marks an entry as filled, which completes its request if that request has no other unfilled
// entry. `by_packet` says that the CPU copied the message from an eager packet.
inline void Receiver::fill(std::uint32_t number, bool by_packet) {
  RecvEntry& filled = entry(number);
  if (EntryTrace* trace_state = filled.trace_state.get()) trace_state->whole.end();
  filled.request->sizes[filled.index] = filled.received;
  assert(filled.request->pending > 0 && unfilled_ > 0 && ingress_.unfilled >= unfilled_);
  --filled.request->pending;
  filled.request = nullptr;
  --unfilled_;
  --ingress_.unfilled;
  latest_size_ = filled.received;
  if (hold_.on_fill(by_packet, eager_)) peer.control.schedule_frames(*this);
  retire();
}

// Opens the next entry, and counts it as unfilled. An empty buffer may come with any registration.
inline RecvEntry& Receiver::open_entry(Request& request, const Buffer& buffer, std::uint8_t index) {
  RecvEntry& added = entry_records_.take();
  static_cast<Arrivals&>(added) = {};
  added.via_loopback = added.in_packet = added.repeat_due = false;
  added.index = index;
  added.tag = buffer.tag;
  added.request = &request;
  added.bytes = buffer.bytes.first(std::min<std::size_t>(buffer.bytes.size(), kMaxMessage));
  added.memory = buffer.bytes.empty() ? nullptr : buffer.memory;
  entries_[next_++ % kMaxEntries] = &added;
  ++unfilled_;
  ++ingress_.unfilled;
  return added;
}

inline Request* Receiver::post(std::span<const Buffer> buffers, bool into_ring) {
  const auto count = static_cast<unsigned>(buffers.size());
  if (!find_room(count)) {
    if (ReceiverTracer* tracer = tracer_.get())
      tracer->refused(*this, buffers.front().tag, buffers.front().bytes.size());
    return nullptr;
  }
  Request& request = open_request(count, count);
  ++receives_;
  has_had_group_ |= count > 1;

  std::uint8_t index = 0;
  for (const Buffer& buffer : buffers) {
    const std::uint32_t number = next();
    RecvEntry& added = open_entry(request, buffer, index++);
    if (ReceiverTracer* tracer = tracer_.get()) {
      EntryTrace& trace_state = *added.trace_state.get();
      tracer->posted(*this, added.tag, added.bytes.size(), trace_state);
      if (added.index == 0) *request.trace_state.get() = {.label = trace_state.label};
    }
    with_protocol(ingress_.protocol,
                  [&]<class P>() { P::on_entry_opened(*this, number, buffer.tag); });
    if (rings_.any() || (into_ring && ingress_.ring_permits > 0))
      place_in_ring(buffer, into_ring, count == 1);
  }
  schedule_grants();
  return &request;
}

inline void Receiver::schedule_grants() {
  const bool grants_due = granted_ != next();
  if (!may_mail()) {
    if (grants_due) peer.control.schedule_frames(*this);
  } else if (grants_due || progress_due_) {
    ingress_.mailer.due.ensure_listed(*this);
  }
}

// Eager credit goes only to connections that are likely to spend it: their latest message was
// small, and they have no rings. Grouped receives into a GPU come from an all-to-all, where the
// copies would cost a busy worker more than they save.
inline void Receiver::lend_credit_if_wanted() {
  if (!eager_.has_most_credit() && latest_size_ <= ingress_.eager_max && ingress_.eager_max > 0 &&
      !rings_.any() &&
      (!receives_into_gpu_ || (!has_had_group_ && ingress_.ops.routes.are_safe(peer))))
    eager_.lend();
}

inline void Receiver::release(Request& request) {
  if (ReceiverTracer* tracer = tracer_.get(); tracer && request.count > 0)
    tracer->released(*request.trace_state.get());
  assert((request.count > 0 ? receives_ : flushes_) > 0);
  --(request.count > 0 ? receives_ : flushes_);
  request_records_.give_back(request);
}

inline void Receiver::note_arrival(std::uint32_t number, unsigned rail, std::uint32_t length) {
  RecvEntry& target = entry(number);
  if (EntryTrace* trace_state = target.trace_state.get())
    mark_arrival(*this, trace_state->label, rail, length);
  target.received += length;
  if (target.memory && target.memory->on_gpu) note_gpu_write(rail_bit(rail));
  counters.count_transfer(rail, length);
}

// Marks these stripes as arrived, and fills the entry if it now has them all.
inline void Receiver::count_stripes(std::uint32_t number, std::uint8_t stripes) {
  RecvEntry& target = entry(number);
  target.arrived |= stripes;
  if (target.arrived != target.expected) return;
  if (target.confirmed) {
    counters.rails[0].bytes += target.size - target.received;
    target.received = target.size;
  }
  ++counters.messages;
  fill(number);
}

inline bool Receiver::on_whole_message(std::uint32_t entry_bits, unsigned rail,
                                       std::uint32_t length) {
  if (((entry_bits - oldest_) & wire::WriteImmediate::Entry::max) >= granted_ - oldest_)
      [[unlikely]]
    return false;
  const RecvEntry& target = entry(entry_bits);
  if (!target.request || (target.arrived | target.expected) != 0 || length > target.bytes.size())
      [[unlikely]]
    return false;
  note_arrival(entry_bits, rail, length);
  ++counters.messages;
  fill(entry_bits);
  return true;
}

inline bool Receiver::find_standing_entry(std::uint32_t& packed) {
  using wire::StandingEntry;
  const std::uint32_t ahead = (packed - oldest_) & StandingEntry::Number::max;
  const wire::Place place = StandingEntry::place_of(packed);
  if (ahead >= granted_ - oldest_ || ahead >= StandingEntry::kWindow || late_arrivals_ ||
      is_over() || entry(oldest_ + ahead).place != place) [[unlikely]] {
    return false;
  }
  rings_.on_standing_write(place);
  packed = oldest_ + ahead;
  return true;
}

inline void Receiver::on_stripe(const wire::WriteImmediate& immediate, unsigned rail,
                                std::uint32_t length) {
  if (immediate.generation >= wire::WriteImmediate::kStanding)
    return on_standing_stripe(immediate, rail, length);
  // The immediate holds only the low bits of the entry's number, so count from the oldest entry.
  const std::uint32_t ahead = (immediate.entry - oldest_) & wire::WriteImmediate::Entry::max;
  const std::uint32_t number = oldest_ + ahead;
  const bool open =
      ahead < granted_ - oldest_ || (ahead < next() - oldest_ && entry(number).via_loopback);
  if (!open || !entry(number).request || ingress_.protocol != Protocol::write) {
    if (late_arrivals_) return;
    return fail(errors::not_open());
  }
  if (entry(number).via_loopback) {
    return immediate.last ? fail(errors::not_open()) : on_copy_arrived(number, rail, length);
  }
  add_stripe(number, immediate, rail, length);
}

// Counts the arrival of one stripe in an unfilled entry.
inline void Receiver::add_stripe(std::uint32_t number, const wire::WriteImmediate& immediate,
                                 unsigned rail, std::uint32_t length) {
  RecvEntry& target = entry(number);
  const auto bit = static_cast<std::uint8_t>(1U << immediate.stripe);
  if ((target.arrived & bit) != 0) return;
  if (length > target.bytes.size() - target.received) {
    // The sender knows only the size of a ring's slot, and the caller's buffer may be smaller.
    if (target.place) return fail_oversized(std::size_t{target.received} + length, target);
    return fail(errors::protocol_broken("the peer wrote more than it was granted"));
  }
  note_arrival(number, rail, length);
  // Stripes are numbered from zero, so the last one's number says which stripes to expect.
  if (immediate.last) target.expected = static_cast<std::uint8_t>(2 * bit - 1);
  count_stripes(number, bit);
}

inline std::uint32_t Receiver::writable_count() const {
  if (!rings_.any()) return granted_ - oldest_;
  return std::max(granted_ - oldest_, std::min(next() + OfferedRings::kMostEarly - oldest_,
                                               wire::StandingEntry::kWindow));
}

inline void Receiver::on_eager(RxBuffer& rx) {
  if (failure()) return;  // The caller may have freed the buffers of a failed connection.
  if (ingress_.protocol != Protocol::write || !eager_.add(rx))
    return fail(errors::protocol_broken("the peer sent without credit"));
  if (rx.eager.wants_ack != 0) [[unlikely]]
    acknowledge(rx.eager);
  set_gate(gate::kNoShortReceive);
  while (RxBuffer* next = eager_.admit()) {
    ++counters.messages;
    ++counters.eager;
    counters.count_transfer(next->rail, next->payload.size());
    match(*next);
  }
}

// Delivers an eager payload to the oldest unfilled entry with its tag, or leaves it waiting if
// there is none. Entries before `first_unseen_entry` are skipped: the sender had their grants, so
// writes to them may be on the way.
inline void Receiver::match(RxBuffer& rx) {
  const std::uint32_t first_unseen_entry = rx.eager.first_unseen_entry;
  if (precedes(oldest_ + writable_count(), first_unseen_entry)) {
    return fail(errors::protocol_broken("the peer has seen a grant that was never sent"));
  }
  for (std::uint32_t number = precedes(first_unseen_entry, oldest_) ? oldest_ : first_unseen_entry;
       precedes(number, next()); ++number) {
    const RecvEntry& candidate = entry(number);
    if (candidate.request && !candidate.via_loopback && candidate.tag == rx.eager.tag)
      return deliver(rx, number);
  }
}

inline void Receiver::deliver(RxBuffer& rx, std::uint32_t number) {
  RecvEntry& target = entry(number);
  if (rx.payload.size() > target.bytes.size()) return fail_oversized(rx.payload.size(), target);
  // The sender needs this entry's grant to pair with its message, and a filled entry is forgotten.
  if (!target.in_packet && precedes(number, granted_)) repeat_grant(target);
  if (!rx.payload.empty() && target.memory->on_gpu) return deliver_to_gpu(rx, number);
  place_in_order(rx.payload, target.bytes.data());
  target.received = static_cast<std::uint32_t>(rx.payload.size());
  if (EntryTrace* trace_state = target.trace_state.get())
    mark_arrival(*this, trace_state->label, rx.rail, target.received);
  eager_.consume(rx);
  fill(number, true);
}

}  // namespace weft::engine
