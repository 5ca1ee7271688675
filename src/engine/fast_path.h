// The engine's functions that run for every message: send, receive, test and release. They are in a
// header so that each of NCCL's data-path calls can be compiled into one function. A rare path must
// be marked noinline, or be in a .cpp file, to stay out of those functions.
#pragma once

#include "engine/engine.h"
#include "engine/p2p/egress_impl.h"
#include "engine/p2p/mail_impl.h"
#include "engine/p2p/receiver_impl.h"
#include "engine/p2p/transfer_errors.h"

namespace weft::engine {

template <Transport T>
Request* Engine<T>::send_plainly(Connection& connection, const Buffer& buffer) {
  if (!connection.passes_gate(gate::kNoPlainSend)) [[unlikely]]
    return nullptr;
  return egress_.start_plainly(transport_, connection.as<Sender>(), buffer);
}

template <Transport T>
Request* Engine<T>::receive_plainly(Connection& connection, const Buffer& buffer) {
  if (!connection.passes_gate(gate::kNoPlainReceive)) [[unlikely]]
    return nullptr;
  Request* request = connection.as<Receiver>().post_plainly(transport_, buffer);
  if (request) request->poller.record(passes_);
  return request;
}

template <Transport T>
Request* Engine<T>::receive_into_ring(Connection& connection, const Buffer& buffer) {
  if (!connection.passes_gate(gate::kNoRingReceive)) [[unlikely]]
    return nullptr;
  auto& receiver = connection.as<Receiver>();
  Request* request = receiver.post_into_ring(buffer);
  if (!request) [[unlikely]]
    return nullptr;
  if (receiver.sender_is_idle(*request)) send_grants_now(receiver);
  request->poller.record(passes_);
  return request;
}

template <Transport T>
Request* Engine<T>::send(Sender& sender, const Buffer& buffer) {
  // This message may be waiting for one of our own grants, by way of its receiver.
  if (!ingress_.mailer.due.empty()) post_due_mail();
  if (buffer.bytes.size() > max_message_) {
    sender.fail(errors::too_large(buffer.bytes.size(), max_message_));
  } else if (!buffer.registered()) {
    sender.fail(errors::unregistered(buffer.bytes.size()));
  }
  // A caller that sends on many connections and tests few may have left completions unread.
  if (egress_.is_filling_up(sender.peer)) progress();
  Request* request = try_send(sender, buffer);
  if (!request) request = retry_after_progress(sender, buffer);
  if (sender.has_mailbox()) sender.review_gate();
  return finish_post(sender, request);
}

template <Transport T>
Request* Engine<T>::receive(Receiver& receiver, std::span<const Buffer> buffers, bool into_ring) {
  check_buffers(receiver, buffers);
  Request* request = receiver.failure() ? nullptr : receiver.post(buffers, into_ring);
  post_ingress_ops();
  if (!request) {
    progress_if_due(receiver.poller);
  } else if (receiver.sender_is_idle(*request)) {
    send_grants_now(receiver);
  }
  receiver.review_gate();
  return finish_post(receiver, request);
}

template <Transport T>
void Engine<T>::on_consumed(Receiver& receiver) {
  receiver.on_consumed();
  send_grants_now(receiver);
}

// A caller that posts many receives and tests none may have used up the mailer's records, so the
// completion queues are read before its grants are left to packets.
template <Transport T>
void Engine<T>::send_grants_now(Receiver& receiver) {
  if (receiver.has_mail_due() && !receiver.post_mail(transport_, true)) {
    poll();
    receiver.post_mail(transport_);
  }
  if (receiver.peer.control.listed()) flush_control(receiver.peer);
}

template <Transport T>
void Engine<T>::post_due_mail() {
  while (!ingress_.mailer.due.empty()) ingress_.mailer.due.front().post_mail(transport_);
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
bool Engine<T>::must_wait(Request& request) {
  const std::uint32_t passes = passes_.peek();
  if (request.connection->is_over() || pass_due(request.poller, passes)) return false;
  request.poller.record(passes);
  return true;
}

template <Transport T>
bool Engine<T>::test(Request& request) {
  Connection& connection = *request.connection;
  if (!request.done()) progress_if_due(request.poller);
  if (!connection.is_over()) return request.done();
  if (!request.done() && connection.ending()) resolve_unfinished(request);
  if (!connection.failure()) return request.done();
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
bool Engine<T>::pass_due(const Poller& poller, std::uint32_t passes) {
  if (poller.due(passes)) return true;
  const int left = calls_left_.peek() - 1;
  calls_left_ = left;
  return left < 0;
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

}  // namespace weft::engine
