// The engine's functions that close and reopen endpoints: to cancel our own writes, to fence off
// those of peers, and when a rail goes out of service. docs/internals/protocol.md explains why that
// makes retransmission safe.
#pragma once

#include "common/journal.h"
#include "engine/engine.h"
#include "engine/p2p/transfer_errors.h"

namespace weft::engine {

// Carries out what connections have asked of the barriers, and has a later progress pass come back
// to whatever must wait. It drains the completion queues, so it must not run inside poll().
template <Transport T>
void Engine<T>::raise_barriers() {
  barriers_.due = false;
  catch_oom([&] {
    const Time now = transport_.now();
    if (barriers_.fence_requested && barriers_.fences.try_start(now)) {
      drain();
      close_ingress();
      barriers_.fences.on_finished(transport_.now());
    }
    if (barriers_.settles_at && now >= *barriers_.settles_at) {
      barriers_.settles_at.reset();
      if (std::exchange(barriers_.copies_settling, false)) peers_.release_closed_addresses();
      while (!barriers_.settling.empty()) barriers_.settling.pop_front().advance_recovery();
      peers_.for_each([](Peer& peer) { peer.acknowledge_if_due(); });
    }
    if (barriers_.to_cancel != 0 && !barriers_.settles_at) cancel_when_quiet(now);
    if (!barriers_.fence_requested) answer_queries();
  });
  barriers_.due |=
      barriers_.fence_requested || barriers_.to_cancel != 0 || barriers_.settles_at.has_value();
  flush_control();
}

// Closes egress on the rails with lost writes, once the other writes on those rails have finished
// or have had their time.
template <Transport T>
void Engine<T>::cancel_when_quiet(Time now) {
  if (!barriers_.hold_ends) {
    if (!barriers_.cancels.try_start(now)) return;
    barriers_.hold_ends = now + barriers_.longest_hold();
  }
  transport_.hold_egress(barriers_.to_cancel);
  if (now < *barriers_.hold_ends && sender_pools_.awaits_completion_on(barriers_.to_cancel)) return;
  drain();
  close_egress(barriers_.to_cancel);
  barriers_.cancels.on_finished(transport_.now());
}

// A report must count every write that landed before its query was sent, so the completion queues
// are drained first. A query that arrives during that drain waits for the next one.
template <Transport T>
void Engine<T>::answer_queries() {
  List<Inbound, Queried> asked;
  asked.take_all(barriers_.queried);
  if (!asked.empty()) drain();
  while (!asked.empty()) {
    Inbound& inbound = asked.pop_front();
    // A sender asks for a fence if it could not cancel its writes. Its NIC may then send them at
    // any later time, so no endpoint may ever take over the closed one's address.
    if (inbound.query_wants_fence() && transport_.capabilities().close_cancels_writes)
      transport_.settle_closed_addresses(true);
    inbound.schedule_report();
  }
}

template <Transport T>
Unclosed Engine<T>::unclosed(Role role) const {
  Unclosed found;
  for (unsigned rail = 0; rail < rails_; ++rail) {
    const Closure closure = transport_.closure(rail, role);
    if (closure == Closure::pending) found.pending |= rail_bit(rail);
    if (closure == Closure::failed) found.failed |= rail_bit(rail);
  }
  return found;
}

// Stops the provider from reading any send buffer on these rails, and on EFA cancels the writes.
// TCP providers keep a raw pointer to the buffer whatever happens to its key, so only closing the
// endpoint stops them.
template <Transport T>
void Engine<T>::close_egress(RailMask rails) {
  const ConnectionTable& senders = connections_.table(Direction::sending);
  egress_.before_close(senders, rails);
  reopen(Role::egress, rails);
  const Unclosed left = unclosed(Role::egress);
  barriers_.egress_pending |= left.pending & rails;
  if (transport_.capabilities().close_cancels_writes) barriers_.on_cancelled(transport_.now());
  catch_oom([&] { egress_.after_close(senders, rails, left); });
  barriers_.to_cancel &= ~rails;
  if (barriers_.to_cancel == 0) barriers_.hold_ends.reset();
  transport_.hold_egress(barriers_.hold_ends ? barriers_.to_cancel : 0);
}

// Stops every earlier write from landing, on each rail whose NIC confirms the close. The caller
// must have drained the completion queues just before, because closing may discard unread arrivals.
template <Transport T>
void Engine<T>::close_ingress() {
  const ConnectionTable& receivers = connections_.table(Direction::receiving);
  receivers.for_each([&](Connection& connection) {
    if (connection.as<Inbound>().on_ingress_closed()) peers_.expect_ack(connection.peer);
  });
  barriers_.fence_requested = false;
  const RailMask copy_sources = std::exchange(barriers_.copy_sources, 0);
  barriers_.copies_settling |= copy_sources != 0;
  barriers_.closing_ingress = true;
  reopen(Role::ingress, kAnyRail);
  barriers_.closing_ingress = false;
  if (copy_sources != 0) barriers_.on_cancelled(transport_.now());
  // A NIC that has not closed its endpoint may send its copy at any later time, so no endpoint may
  // ever take over the address of that copy's target.
  if ((unclosed(Role::ingress).any() & copy_sources) != 0) transport_.settle_closed_addresses(true);
  settle_ingress(kAnyRail);
}

// Takes note of what has become of the ingress endpoints, and lets the receivers deal with what
// they had posted on those of `rails`. The completion queues must have been drained since.
template <Transport T>
void Engine<T>::settle_ingress(RailMask rails) {
  const Unclosed left = unclosed(Role::ingress);
  if ((left.any() & ~barriers_.ingress.any()) != 0)
    barriers_.unfenced_until = transport_.now() + peers_.patience();
  barriers_.ingress = left;
  for (unsigned rail = 0; rail < rails_; ++rail) {
    if (has_rail(left.failed, rail)) barriers_.unclosed_before[rail] = peers_.ingress_epoch();
  }
  ingress_.ops.free_orphans(rails & ~left.pending);
  connections_.table(Direction::receiving).for_each([&](Connection& connection) {
    catch_oom([&] { connection.as<Inbound>().on_ingress_drained(rails, left); });
  });
}

// Replaces one role's endpoints, and handles the old endpoints' last completions.
template <Transport T>
void Engine<T>::reopen(Role role, RailMask rails) {
  catch_oom([&] {
    if (const Fault fault = peers_.reopen(role, rails)) {
      fail_worker(errors::device_failed("an endpoint could not be reopened after an abort", fault));
    }
  });
  drain();
}

// Acts on the rails that have gone out of service since the last call. Their endpoints are out of
// use, so the writes from them are lost, and the arrivals at them will never be counted.
template <Transport T>
void Engine<T>::take_lost_rails() {
  while (const RailMask lost = transport_.missing() & ~barriers_.out_of_service) {
    rail_monitor_.report_out_of_service(lost, transport_.why_missing());
    drain();
    close_egress(lost);
    close_ingress();
    barriers_.out_of_service |= lost;
    peers_.release_closed_addresses();
    peers_.on_rails_changed();
  }
}

// Tries to bring rails back into service, and acts on the closures that have stopped being pending.
template <Transport T>
void Engine<T>::revive_rails() {
  const RailMask revived = transport_.revive();
  const Unclosed egress = unclosed(Role::egress);
  const RailMask egress_ended = barriers_.egress_pending & ~egress.pending;
  const RailMask ingress_ended = barriers_.ingress.pending & ~unclosed(Role::ingress).pending;
  if ((egress_ended | ingress_ended | revived) == 0) return;
  drain();
  if (egress_ended != 0) {
    barriers_.egress_pending &= ~egress_ended;
    barriers_.on_cancelled(transport_.now());
    egress_.after_close(connections_.table(Direction::sending), egress_ended, egress);
    peers_.for_each([&](Peer& peer) { peer.uncancelled_rails &= ~egress_ended | egress.failed; });
  }
  // Any open operation may be a stranded copy, which may still have packets on the wire.
  if (ingress_ended != 0 && ingress_.ops.open != 0) {
    barriers_.copies_settling = true;
    barriers_.on_cancelled(transport_.now());
  }
  if (ingress_ended != 0) settle_ingress(ingress_ended);
  barriers_.out_of_service &= ~revived;
  if (revived == 0) return;
  journal::note({}, "brought rails {:#x} back into service", revived);
  peers_.on_rails_changed();
}

}  // namespace weft::engine
