// The code that runs for every message: the engine's send, receive, test and release, and the parts
// of Sender and Receiver that they call. It is in a header so that each of NCCL's data-path calls
// can be compiled into one function. A rare path must be marked noinline, or be in a .cpp file, to
// stay out of those functions.
#pragma once

#include "engine/engine.h"
#include "engine/p2p/placement.h"
#include "engine/p2p/tagged_protocol.h"
#include "engine/p2p/transfer_errors.h"
#include "engine/p2p/write_protocol.h"

namespace weft::engine {

template <Transport T>
Request* Engine<T>::send(Sender& sender, const Buffer& buffer) {
  if (buffer.bytes.size() > max_message_) {
    sender.fail(errors::too_large(buffer.bytes.size(), max_message_));
  } else if (!buffer.registered()) {
    sender.fail(errors::unregistered(buffer.bytes.size()));
  }
  Request* request = try_send(sender, buffer);
  if (!request) request = retry_after_progress(sender, buffer);
  return finish_post(sender, request);
}

template <Transport T>
Request* Engine<T>::receive(Receiver& receiver, std::span<const Buffer> buffers) {
  check_buffers(receiver, buffers);
  Request* request = receiver.failure() ? nullptr : receiver.post(buffers);
  post_ingress_ops();
  if (!request) {
    progress_if_due(receiver.poller);
  } else if (receiver.sender_is_idle(*request)) {
    flush_control(receiver.peer);
  }
  return finish_post(receiver, request);
}

template <Transport T>
Request* Engine<T>::flush(Receiver& receiver, std::span<const Buffer> buffers) {
  std::optional<Buffer> on_gpu;
  for (Buffer buffer : buffers) {
    // Reading one byte is enough to flush, and NCCL 2.21 to 2.23 can give a size that overruns the
    // registration.
    buffer.bytes = buffer.bytes.first(buffer.bytes.empty() ? 0 : 1);
    check_buffers(receiver, {&buffer, 1});
    if (!receiver.failure() && buffer.on_gpu()) on_gpu = buffer;
  }
  if (buffers.empty()) receiver.fail(errors::bad_group());
  Request* request = on_gpu && !receiver.failure() ? receiver.flush(*on_gpu) : nullptr;
  post_ingress_ops();
  return request || receiver.failure() ? finish_post(receiver, request) : nullptr;
}

template <Transport T>
std::optional<bool> Engine<T>::test_fast(Request& request) {
  const Connection& connection = *request.connection;
  if (connection.failure()) return {};
  if (request.pending == 0) return true;
  if (pass_due(request.poller) || connection.ending()) return {};
  request.poller.record(passes_);
  return false;
}

template <Transport T>
bool Engine<T>::test(Request& request) {
  Connection& connection = *request.connection;
  if (request.pending > 0) progress_if_due(request.poller);
  if (request.pending > 0 && connection.ending()) resolve_unfinished(request);
  if (!connection.failure()) return request.pending == 0;
  flush_control(connection.peer);  // NCCL stops calling after an error, so send the Close now.
  return false;
}

template <Transport T>
void Engine<T>::release(Request& request) {
  if (request.connection->kind == Connection::Kind::sender) {
    // Every request of a Sender is a Send, and as<Sender>() asserts that this is a Sender.
    request.connection->as<Sender>().release(static_cast<Send&>(request));
  } else {
    request.connection->as<Receiver>().release(request);
  }
}

// NCCL polls its requests in a loop, and one progress pass usually serves a whole turn of that
// loop. A long turn gets a further pass after every kCallsPerPass calls. Otherwise a turn would
// move only as many grants and connect requests as one pass can, and the time to move them all
// would grow with the square of their number.
template <Transport T>
bool Engine<T>::pass_due(const Poller& poller) {
  return poller.due(passes_) || --calls_left_ < 0;
}

// Fails the connection if the worker has failed or the peer has gone. True if it has not failed.
template <Transport T>
bool Engine<T>::may_send(Sender& sender) {
  if (failure_) sender.fail(*failure_);
  if (sender.ending()) sender.fail(*sender.ending());
  return !sender.failure();
}

// Starts the message if it has a grant or may go eagerly. Null if the message must wait, or if the
// connection has failed.
template <Transport T>
Send* Engine<T>::try_send(Sender& sender, const Buffer& buffer) {
  Send* started = nullptr;
  if (may_send(sender)) catch_oom([&] { started = egress_.start(transport_, sender, buffer); });
  return started;
}

// Gives a send that could not start a second chance, since its grant may be in a completion queue.
template <Transport T>
Request* Engine<T>::retry_after_progress(Sender& sender, Buffer buffer) {
  Request* request = progress_if_due(sender.poller) ? try_send(sender, buffer) : nullptr;
  if (!request && !sender.failure()) sender.refuse(buffer);
  return request;
}

// Fails the connection if the worker has failed or the caller's buffers are not acceptable.
template <Transport T>
void Engine<T>::check_buffers(Receiver& receiver, std::span<const Buffer> buffers) {
  if (failure_) receiver.fail(*failure_);
  if (buffers.empty() || buffers.size() > kMaxGroup) receiver.fail(errors::bad_group());
  for (const Buffer& buffer : buffers) {
    if (!buffer.registered()) receiver.fail(errors::unregistered(buffer.bytes.size()));
  }
}

// Ends a send, receive or flush call. Returns `request`, or null if the connection has failed.
template <Transport T>
Request* Engine<T>::finish_post(Connection& connection, Request* request) {
  if (connection.failure()) {
    flush_control(connection.peer);  // NCCL stops calling after an error, so send the Close now.
    return nullptr;
  }
  if (request) request->poller.record(passes_);
  return request;
}

// Decides what becomes of an unfinished request whose peer has closed or cannot be reached: it is
// completed, left to wait a little longer, or failed with its connection.
template <Transport T>
void Engine<T>::resolve_unfinished(const Request& request) {
  Connection& connection = *request.connection;
  if (connection.peer_has_all())
    catch_oom([&] { egress_.assume_delivered(connection.as<Sender>()); });
  const bool local_work = !connection.sending() && connection.as<Receiver>().has_local_work();
  if (request.pending > 0 && !local_work) connection.fail_if_exhausted();
}

template <Transport T>
void Engine<T>::flush_control() {
  catch_oom([&] { control_queue_.flush(transport_); });
}

template <Transport T>
void Engine<T>::flush_control(Peer& peer) {
  catch_oom([&] { control_queue_.flush(transport_, peer); });
}

inline void Sender::enqueue(Stripe& stripe, unsigned rail) {
  peer.rails.on_stripe_queued(rail, stripe.source.size(), pools_.passes);
  stripe.rail = static_cast<std::uint8_t>(rail);
}

inline void Sender::dequeue(const Stripe& stripe) {
  peer.rails.on_stripe_dequeued(stripe.rail, stripe.source.size(), pools_.passes);
}

inline Stripe& Sender::make_stripe(Send& send, std::span<const std::byte> source,
                                   const Memory& memory, unsigned rail) {
  ++pools_.stripes_out;
  Stripe& stripe = stripes_.take();
  stripe.send = &send;
  stripe.sender = this;
  stripe.source = source;
  stripe.memory = &memory;
  enqueue(stripe, rail);
  return stripe;
}

inline void Sender::release(Stripe& stripe) {
  assert(pools_.stripes_out > 0);
  --pools_.stripes_out;
  stripes_.give_back(stripe);
}

inline Send& Sender::start(const Buffer& buffer, unsigned transfers) {
  Send& send = sends_.take();
  send.connection = this;
  send.pending = transfers;
  send.count = 1;
  send.sizes[0] = static_cast<std::uint32_t>(buffer.bytes.size());
  if (counters.messages >= next_timing_) start_timing(send);
  ++counters.messages;
  requests_.push_back(send);
  ++request_count_;
  if (SenderTracer* traced = tracer.get())
    traced->accepted(*this, buffer.tag, buffer.bytes.size(), *send.trace_state.get());
  return send;
}

inline Send& Sender::start_eager(const Buffer& buffer, GrantRecord* grant) {
  grant ? grants.spend_on_packet(*grant) : grants.sent_eager(buffer.tag);
  ++counters.eager;
  return start(buffer, 1);
}

inline void Sender::finish_transfer(Send& send, unsigned rail) {
  assert(send.pending > 0);
  if (--send.pending > 0) return;
  if (&send == timed_) stop_timing(rail);
  if (RequestTrace* trace_state = send.trace_state.get()) SenderTracer::finished(*trace_state);
}

inline void Sender::on_posted(Stripe& stripe) {
  waiting.remove(stripe);
  posted.push_back(stripe);
  ++pools_.posted[stripe.rail];
  peer.rails.on_stripe_posted(stripe.rail);
}

// Stops counting a stripe as held by the provider.
inline void Sender::on_returned(const Stripe& stripe) {
  assert(pools_.posted[stripe.rail] > 0);
  --pools_.posted[stripe.rail];
  if (stripe.send) peer.rails.on_stripe_unposted(stripe.rail);
}

inline void Sender::finish_stripe(Stripe& stripe) {
  on_returned(stripe);
  // End the stripe's trace range first, because finish_transfer() may end the send's range, which
  // encloses it.
  if (trace::Range* range = stripe.range.get()) range->end();
  finish_transfer(*stripe.send, stripe.rail);
  dequeue(stripe);
  release(stripe);
}

inline void Sender::release(Send& send) {
  if (send.grant) grants.forget(*send.grant);
  assert(request_count_ > 0);
  --request_count_;
  sends_.give_back(send);
}

inline bool Receiver::find_room(unsigned entries) {
  if (receives_ == kMaxReceives || next_ - oldest_ + entries > kMaxEntries) return false;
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

inline Request& Receiver::open_request(unsigned pending, unsigned count) {
  Request& request = request_records_.take();
  request.connection = this;
  request.pending = pending;
  request.count = count;
  requests_.push_back(request);
  return request;
}

// Frees entries, oldest first, and stops at the first that is unfilled or has not been granted.
inline void Receiver::retire() {
  for (; oldest_ != granted_ && !entry(oldest_).request; ++oldest_) {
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

inline Request* Receiver::post(std::span<const Buffer> buffers) {
  const auto count = static_cast<unsigned>(buffers.size());
  if (!find_room(count)) {
    if (ReceiverTracer* tracer = tracer_.get())
      tracer->refused(*this, buffers.front().tag, buffers.front().bytes.size());
    return nullptr;
  }
  Request& request = open_request(count, count);
  ++receives_;
  unfilled_ += request.count;
  ingress_.unfilled += request.count;

  std::uint8_t index = 0;
  for (const Buffer& buffer : buffers) {
    const std::uint32_t number = next_++;
    RecvEntry& added = entry_records_.take();
    added = {.request = &request,
             .bytes = buffer.bytes.first(std::min<std::size_t>(buffer.bytes.size(), kMaxMessage)),
             .memory = buffer.bytes.empty() ? nullptr : buffer.memory,
             .tag = buffer.tag,
             .index = index++};
    entries_[number % kMaxEntries] = &added;
    if (ReceiverTracer* tracer = tracer_.get()) {
      EntryTrace& trace_state = *added.trace_state.get();
      tracer->posted(*this, added.tag, added.bytes.size(), trace_state);
      if (added.index == 0) *request.trace_state.get() = {.label = trace_state.label};
    }
    with_protocol(ingress_.protocol,
                  [&]<class P>() { P::on_entry_opened(*this, number, buffer.tag); });
  }
  peer.control.schedule_frames(*this);
  return &request;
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
  if (target.memory && target.memory->on_gpu) {
    unflushed_ |= 1U << rail;
    may_lend_credit_ = ingress_.eager_to_gpu;
  }
  if (!target.via_loopback) counters.count_transfer(rail, length);
}

// Marks these stripes as arrived, and fills the entry if it now has them all.
inline void Receiver::count_stripes(std::uint32_t number, std::uint8_t stripes) {
  RecvEntry& target = entry(number);
  target.arrived |= stripes;
  if (target.arrived != target.expected) return;
  if (target.confirmed) {
    if (!target.via_loopback) counters.rails[0].bytes += target.size - target.received;
    target.received = target.size;
  }
  if (target.via_loopback) {
    assert(loopback_entries_ > 0);
    --loopback_entries_;
  } else {
    ++counters.messages;
  }
  fill(number);
}

inline void Receiver::on_stripe(const wire::WriteImmediate& immediate, unsigned rail,
                                std::uint32_t length) {
  // The immediate holds only the low bits of the entry's number, so count from the oldest entry.
  const std::uint32_t ahead = (immediate.entry - oldest_) & wire::WriteImmediate::Entry::max;
  const std::uint32_t number = oldest_ + ahead;
  const bool open =
      ahead < granted_ - oldest_ || (ahead < next_ - oldest_ && entry(number).via_loopback);
  if (!open || !entry(number).request || ingress_.protocol != Protocol::write) {
    if (late_arrivals_) return;
    return fail(errors::protocol_broken("the peer wrote to a buffer that was not open"));
  }
  RecvEntry& target = entry(number);
  const auto bit = static_cast<std::uint8_t>(1U << immediate.stripe);
  if (target.via_loopback && bit != kLoopArrived)
    return fail(errors::protocol_broken("the peer wrote to a buffer that was not open"));
  if ((target.arrived & bit) != 0) return;
  if (length > target.bytes.size() - target.received) {
    return fail(errors::protocol_broken("the peer wrote more than it was granted"));
  }
  note_arrival(number, rail, length);
  // Stripes are numbered from zero, so the last one's number says which stripes to expect.
  if (immediate.last) target.expected = static_cast<std::uint8_t>(2 * bit - 1);
  count_stripes(number, bit);
}

inline void Receiver::on_eager(RxBuffer& rx) {
  if (failure()) return;  // The caller may have freed the buffers of a failed connection.
  if (ingress_.protocol != Protocol::write || !eager_.add(rx))
    return fail(errors::protocol_broken("the peer sent without credit"));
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
  if (precedes(granted_, first_unseen_entry)) {
    return fail(errors::protocol_broken("the peer has seen a grant that was never sent"));
  }
  for (std::uint32_t number = precedes(first_unseen_entry, oldest_) ? oldest_ : first_unseen_entry;
       number != next_; ++number) {
    const RecvEntry& candidate = entry(number);
    if (candidate.request && !candidate.via_loopback && candidate.tag == rx.eager.tag)
      return deliver(rx, number);
  }
}

inline void Receiver::deliver(RxBuffer& rx, std::uint32_t number) {
  RecvEntry& target = entry(number);
  if (rx.payload.size() > target.bytes.size()) {
    return fail(errors::oversized(rx.payload.size(), target.bytes.size()),
                wire::Close::Reason::oversized);
  }
  if (!rx.payload.empty() && target.memory->on_gpu) return deliver_to_gpu(rx, number);
  place_in_order(rx.payload, target.bytes.data());
  target.received = static_cast<std::uint32_t>(rx.payload.size());
  if (EntryTrace* trace_state = target.trace_state.get())
    mark_arrival(*this, trace_state->label, rx.rail, target.received);
  eager_.consume(rx);
  fill(number, true);
}

}  // namespace weft::engine
