// What a Receiver does for every message. It is inline, so that each of NCCL's calls compiles to
// one function.
#pragma once

#include "engine/p2p/errors.h"
#include "engine/p2p/placement.h"
#include "engine/p2p/receiver.h"

namespace weft::engine {

inline bool Receiver::find_room(unsigned entries) {
  if (receives_ == kMaxReceives || next_ - oldest_ + entries > kMaxEntries) return false;
  // EFA does not guard its completion queues, and each entry can add one completion to each rail.
  const ArrivalRoom& room = ingress_.capabilities.arrival_room;
  if (ingress_.unfilled + entries <= room.for_depth) return true;
  if (unfilled_ > 0) return false;
  // A first receive cannot wait for another connection's, which may be waiting for it.
  const unsigned limit = room.in_all - ingress_.reserved;
  if (ingress_.unfilled + entries > limit) fail(errors::too_many_receives(limit));
  return !failure();
}

inline Request& Receiver::open_request(unsigned pending, unsigned count) {
  Request& request = request_records_.take();
  request.connection = this;
  request.pending = pending;
  request.count = count;
  requests_.push_back(request);
  return request;
}

inline void Receiver::retire() {
  for (; oldest_ != granted_ && !entry(oldest_).request; ++oldest_) {
    entry_records_.give_back(entry(oldest_));
  }
}

inline void Receiver::fill(std::uint32_t number, bool by_packet) {
  Entry& filled = entry(number);
  if (EntryNotes* notes = filled.notes.get()) notes->whole.end();
  filled.request->sizes[filled.index] = filled.received;
  --filled.request->pending;
  filled.request = nullptr;
  --unfilled_;
  --ingress_.unfilled;
  latest_size_ = filled.received;
  latest_by_packet_ = by_packet;
  if (holding()) on_fill_while_holding();
  retire();
}

inline Request* Receiver::post(std::span<const Buffer> buffers) {
  const auto count = static_cast<unsigned>(buffers.size());
  if (!find_room(count)) {
    if (ReceiverTimeline* timeline = timeline_.get())
      timeline->refused(*this, buffers.front().tag, buffers.front().bytes.size());
    return nullptr;
  }
  Request& request = open_request(count, count);
  ++receives_;
  unfilled_ += request.count;
  ingress_.unfilled += request.count;

  std::uint8_t index = 0;
  for (const Buffer& buffer : buffers) {
    const std::uint32_t number = next_++;
    Entry& added = entry_records_.take();
    added = {.request = &request,
             .bytes = buffer.bytes.first(std::min<std::size_t>(buffer.bytes.size(), kMaxMessage)),
             .memory = buffer.bytes.empty() ? nullptr : buffer.memory,
             .tag = buffer.tag,
             .index = index++};
    window_[number % kMaxEntries] = &added;
    if (ReceiverTimeline* timeline = timeline_.get()) {
      EntryNotes& notes = *added.notes.get();
      timeline->posted(*this, added.tag, added.bytes.size(), notes);
      if (added.index == 0) *request.notes.get() = {.label = notes.label};
    }
    if (ingress_.capabilities.tagged) {
      expect_tagged(number);
    } else if (Envelope* envelope = eager_.oldest_waiting(buffer.tag)) {
      deliver(*envelope, number);
    }
  }
  link.ask_to_speak(*this);
  return &request;
}

inline void Receiver::release(Request& request) {
  if (ReceiverTimeline* timeline = timeline_.get(); timeline && request.count > 0)
    timeline->handed_back(*request.notes.get());
  --(request.count > 0 ? receives_ : flushes_);
  request_records_.give_back(request);
}

inline void Receiver::note_arrival(std::uint32_t number, unsigned rail, std::uint32_t length) {
  Entry& target = entry(number);
  if (EntryNotes* notes = target.notes.get()) mark_arrival(*this, notes->label, rail, length);
  target.received += length;
  if (target.memory && target.memory->on_gpu) unflushed_ |= 1U << rail;
  if (!target.looped) counters.count_transfer(rail, length);
}

inline void Receiver::count_stripes(std::uint32_t number, std::uint8_t stripes) {
  Entry& target = entry(number);
  target.arrived |= stripes;
  if (target.arrived != target.expected) return;
  if (target.vouched) {
    if (!target.looped) counters.rails[0].bytes += target.size - target.received;
    target.received = target.size;
  }
  if (target.looped) {
    --looped_;
  } else {
    ++counters.messages;
  }
  fill(number);
}

inline void Receiver::on_stripe(const wire::WriteImmediate& immediate, unsigned rail,
                                std::uint32_t length) {
  const std::uint32_t ahead = (immediate.entry - oldest_) & wire::WriteImmediate::Entry::max;
  const std::uint32_t number = oldest_ + ahead;
  const bool open = ahead < granted_ - oldest_ || (ahead < next_ - oldest_ && entry(number).looped);
  if (!open || !entry(number).request || ingress_.capabilities.tagged) {
    if (late_arrivals_) return;
    return fail(errors::protocol_broken("the peer wrote to a buffer that was not open"));
  }
  Entry& target = entry(number);
  const auto bit = static_cast<std::uint8_t>(1U << immediate.stripe);
  if ((target.arrived & bit) != 0) return;
  if (length > target.bytes.size() - target.received) {
    return fail(errors::protocol_broken("the peer wrote more than it was granted"));
  }
  note_arrival(number, rail, length);
  if (immediate.last) target.expected = static_cast<std::uint8_t>(2 * bit - 1);
  count_stripes(number, bit);
}

inline void Receiver::on_eager(Envelope& envelope) {
  if (failure()) return;  // Its buffers may be gone.
  if (ingress_.capabilities.tagged || !eager_.add(envelope))
    return fail(errors::protocol_broken("the peer sent without credit"));
  while (Envelope* next = eager_.admit()) {
    ++counters.messages;
    ++counters.eager;
    counters.count_transfer(next->rail, next->payload.size());
    match(*next);
  }
}

// An entry below the floor was the sender's to write to, and that write may be on its way.
inline void Receiver::match(Envelope& envelope) {
  const std::uint32_t floor = envelope.eager.floor;
  if (precedes(granted_, floor)) {
    return fail(errors::protocol_broken("the peer has seen a grant that was never sent"));
  }
  for (std::uint32_t number = precedes(floor, oldest_) ? oldest_ : floor; number != next_;
       ++number) {
    const Entry& candidate = entry(number);
    if (candidate.request && !candidate.looped && candidate.tag == envelope.eager.tag)
      return deliver(envelope, number);
  }
}

inline void Receiver::deliver(Envelope& envelope, std::uint32_t number) {
  Entry& target = entry(number);
  if (envelope.payload.size() > target.bytes.size()) {
    return fail(errors::oversized(envelope.payload.size(), target.bytes.size()),
                wire::Close::Reason::oversized);
  }
  if (!envelope.payload.empty() && target.memory->on_gpu) return deliver_to_gpu(envelope, number);
  place_in_order(envelope.payload, target.bytes.data());
  target.received = static_cast<std::uint32_t>(envelope.payload.size());
  if (EntryNotes* notes = target.notes.get())
    mark_arrival(*this, notes->label, envelope.rail, target.received);
  eager_.consume(envelope);
  fill(number, true);
}

}  // namespace weft::engine
