// The engine's functions that close and reopen endpoints, which is the only way to stop every
// provider from touching memory. They serve both for a fence and for the withdrawal of memory that
// is in use.
#pragma once

#include "engine/engine.h"
#include "engine/p2p/transfer_errors.h"

namespace weft::engine {

template <Transport T>
void Engine<T>::withdraw(Connection& connection, const Memory* memory) {
  const std::uint16_t epoch = peers_.epoch();
  if (connection.sending()) {
    withdraw_from(connection.as<Sender>(), memory);
  } else {
    withdraw_from(connection.as<Inbound>(), memory);
  }
  // If endpoints were reopened, every peer has an AddressUpdate queued. Otherwise only this
  // connection can have queued a frame.
  epoch == peers_.epoch() ? flush_control(connection.peer) : control_queue_.flush(transport_);
}

template <Transport T>
void Engine<T>::withdraw(const Memory& memory) {
  if (sender_pools_.stripes_out + ingress_.unfilled + ingress_.ops.open == 0) return;
  for_each_connection([&](Connection& connection) { withdraw(connection, &memory); });
}

template <Transport T>
void Engine<T>::withdraw_from(Sender& sender, const Memory* memory) {
  const auto reads_it = [&](const Stripe& stripe) { return !memory || stripe.memory == memory; };
  const auto needs_it = [&](const Stripe& stripe) { return stripe.send && reads_it(stripe); };
  if (sender.posted.find(reads_it)) drain();  // The stripe's completion may be waiting to be read.
  if (sender.posted.find(needs_it) || sender.waiting.find(needs_it) ||
      sender.awaiting_report.find(needs_it)) {
    sender.fail(errors::memory_withdrawn());
  }
  if (sender.posted.find(reads_it)) close_egress();
}

template <Transport T>
void Engine<T>::withdraw_from(Inbound& receiver, const Memory* memory) {
  if (receiver.awaits(memory)) drain();
  if (receiver.awaits(memory)) receiver.fail(errors::memory_withdrawn());
  if (receiver.exposes(memory)) close_ingress();
}

// Raises the fence that a peer has asked for, or that a failed or stuck loopback operation needs,
// unless the previous fence was too recent, in which case a later progress pass raises it.
template <Transport T>
void Engine<T>::fence_if_allowed() {
  if (!fences_.try_start(transport_.now())) return;
  drain();
  close_ingress();
  fences_.on_fence_finished(transport_.now());
}

// Stops the provider from reading any send buffer. TCP providers keep a raw pointer to the buffer
// whatever happens to its key, so only closing the endpoint stops them.
template <Transport T>
void Engine<T>::close_egress() {
  const ConnectionTable& senders = connections_.table(Direction::sending);
  egress_.before_close(senders);
  reopen(Role::egress);
  // The stripes that are still posted were ended by the close, and will get no completion. Each may
  // have landed, so one that is still needed waits for its receiver's ArrivalReport.
  senders.for_each([&](Connection& connection) {
    auto& sender = connection.as<Sender>();
    for (Stripe& stripe : sender.posted) {
      if (stripe.send && !sender.failure()) {
        catch_oom([&] { sender.hold_for_report(stripe); });
      } else {
        sender.release_posted(stripe);
      }
    }
  });
  egress_.after_close();
}

// Stops every earlier write from landing. The caller must have drained the completion queues just
// before: closing may discard unread arrivals, and a sender that has closed cannot confirm them.
template <Transport T>
void Engine<T>::close_ingress() {
  const ConnectionTable& receivers = connections_.table(Direction::receiving);
  receivers.for_each([](Connection& connection) { connection.as<Inbound>().on_ingress_closed(); });
  fences_.begin_closing_ingress();
  reopen(Role::ingress);
  fences_.end_closing_ingress();
  receivers.for_each([](Connection& connection) { connection.as<Inbound>().on_ingress_drained(); });
  ingress_.ops.failed = 0;
  ingress_.ops.quiet_rounds = {};
}

// Replaces one role's endpoints, tells every peer, and handles the old endpoints' last completions.
template <Transport T>
void Engine<T>::reopen(Role role) {
  catch_oom([&] {
    if (const Fault fault = peers_.reopen(role)) {
      fail_worker(errors::device_failed(
          "an endpoint could not be reopened, after an abort or a failed rail", fault));
    }
  });
  drain();
}

}  // namespace weft::engine
