// The engine's functions that end a connection's access to memory which is about to be
// deregistered. Only closing an endpoint stops every provider from touching that memory.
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
  // If our addresses have changed, any peer may have an AddressUpdate queued. Otherwise only this
  // connection's frames cannot wait for a progress pass.
  epoch == peers_.epoch() ? flush_control(connection.peer) : flush_control();
}

template <Transport T>
void Engine<T>::withdraw(const Memory& memory) {
  if (sender_pools_.load + ingress_.unfilled + ingress_.ops.open != 0 || egress_.eager().in_use())
    return for_each_connection([&](Connection& connection) { withdraw(connection, &memory); });
  for (Receiver& receiver : ingress_.with_rings) withdraw(receiver, &memory);
}

// Every ordinary ncclCommDestroy deregisters rings, and a fence would disturb the worker's other
// communicators. One fence ends the writes to all rings, so all the waits share one limit.
template <Transport T>
bool Engine<T>::retract_rings(Connection& connection, const Memory& memory) {
  using namespace std::chrono_literals;
  constexpr Duration kLongestWait = 100ms;
  if (!Receiver::is_kind(connection.kind)) return false;
  const bool was_waiting = connection.failure().has_value();
  if (!connection.as<Receiver>().retract_rings(memory)) return false;
  flush_control(connection.peer);
  const Time now = transport_.now();
  const Duration gap = now - std::exchange(barriers_.ring_wait_counted_at, now);
  if (was_waiting) {
    barriers_.ring_wait += gap;
  } else if (gap > 1s) {
    barriers_.ring_wait = {};
  }
  return barriers_.ring_wait < kLongestWait;
}

template <Transport T>
bool Engine<T>::withdrawal_incomplete() {
  std::optional<Time>& until = barriers_.unfenced_until;
  if (until && (!peers_.awaits_acks() || transport_.now() > *until)) until.reset();
  return (until || barriers_.copies_settling) && barriers_.ingress.any() != 0;
}

template <Transport T>
void Engine<T>::withdraw_from(Sender& sender, const Memory* memory) {
  const auto reads_it = [&](const Stripe& stripe) { return !memory || stripe.memory == memory; };
  const auto needs_it = [&](const Stripe& stripe) { return stripe.send && reads_it(stripe); };
  const EagerTx& eager = egress_.eager();
  // The completion of a stripe or a packet may be waiting to be read.
  if (sender.posted.find(reads_it) || eager.rails_reading(sender, memory) != 0) drain();
  if (sender.posted.find(needs_it) || sender.waiting.find(needs_it) || sender.lost.find(needs_it) ||
      eager.needs(sender, memory))
    sender.fail(errors::memory_withdrawn());
  if (sender.failure()) sender.drop_waiting();  // Those stripes refer to the memory.

  // A closing sender's lost writes are cancelled now, because it will not be there to wait for
  // that before our AddressAck tells the receiver that they are.
  RailMask rails = memory ? 0 : sender.uncancelled_rails();
  for (const Stripe& stripe : sender.posted) rails |= reads_it(stripe) ? rail_bit(stripe.rail) : 0;
  rails |= eager.rails_reading(sender, memory);
  if (rails != 0) close_egress(transport_.capabilities().can_retransmit ? rails : kAnyRail);
}

template <Transport T>
void Engine<T>::withdraw_from(Inbound& receiver, const Memory* memory) {
  if (receiver.awaits(memory) || receiver.exposes(memory)) drain();
  if (receiver.awaits(memory)) receiver.fail(errors::memory_withdrawn());
  if (memory) receiver.on_withdrawal(*memory);
  if (receiver.exposes(memory)) close_ingress();
}

}  // namespace weft::engine
