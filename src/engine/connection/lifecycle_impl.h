// The engine's functions for starting and ending things: the engine itself, its listeners and its
// connections, and the failure of a whole worker.
#pragma once

#include "engine/engine.h"
#include "engine/p2p/transfer_errors.h"

namespace weft::engine {

template <Transport T>
Engine<T>::Engine(T& transport, const Options& options)
    : transport_(transport),
      rails_(transport.capabilities().rails),
      max_message_(options.max_message),
      barriers_(options.timeouts.rail_timeout),
      control_queue_(transport),
      rx_pool_(transport),
      peers_(transport, control_queue_, barriers_, options.counters, wire::WorkerId{options.seed},
             options.name, options.timeouts.peer_timeout),
      sender_pools_{.clock = transport,
                    .passes = passes_,
                    .mailboxes = Mailboxes(transport),
                    .binds_rings = options.standing_grants},
      ingress_{.peers = peers_,
               .credits = {rx_pool_},
               .eager_max = options.eager_max,
               .capabilities = transport.capabilities(),
               .protocol = protocol_for(transport.capabilities()),
               .grant_holds = GrantHolds(transport.capabilities(), options.backstop),
               .ring_permits =
                   options.standing_grants && transport.capabilities().has_mailboxes
                       ? transport.capabilities().arrival_room.for_early / OfferedRings::kMostEarly
                       : 0,
               .ops = {CopyRoutes(transport)}},
      egress_(transport, sender_pools_, peers_.scratch(), options.eager_max,
              StripeSizes::choose(options.stripe_min, rails_,
                                  transport.capabilities().posts_are_costly),
              options.max_message),
      connections_(peers_, {sender_pools_, origin_pools_, ingress_}, options.connect_timeout,
                   options.backstop, options.seed),
      keepalives_(transport, peers_.self(),
                  [&transport](const SendDesc& out) { return transport.send(Role::control, out); }),
      peer_monitor_(peers_, options.timeouts, options.observer),
      rail_monitor_(peers_, options.timeouts.rail_timeout) {
  barriers_.out_of_service = transport.missing();
  repost_rx_buffers();
  // The memory that the engine can do without is registered last, in case little may be locked.
  if (!transport.capabilities().has_mailboxes) return;
  ingress_.mailer.allocate(transport);
  sender_pools_.mailboxes.grow();
  // A staged send that is lost is sent again by the backstop.
  if (options.standing_grants && options.backstop) sender_pools_.staging.allocate(transport);
}

// The provider holds pointers to our operations until its endpoints are closed, so the endpoints
// must close before any member is destroyed.
template <Transport T>
Engine<T>::~Engine() {
  transport_.shut();
}

template <Transport T>
Connection* Engine<T>::accept_any(Listener& listener) {
  if (listener.backlog.empty()) progress_if_due(listener.poller);
  Connection* connection = connections_.accept(listener);
  if (!connection && !listener.backlog.empty()) progress_if_due(listener.poller);
  return connection;
}

template <Transport T>
void Engine<T>::close(Listener& listener) {
  connections_.close(listener);
  flush_control();
}

template <Transport T>
Sender& Engine<T>::connect(const wire::Handle& handle, std::optional<std::uint16_t> rma_rank,
                           bool tentative, std::uint64_t communicator) {
  return connections_.connect(handle, rma_rank, tentative, communicator).as<Sender>();
}

template <Transport T>
bool Engine<T>::connected(Sender& sender) {
  if (sender.connecting()) progress_if_due(sender.poller);
  if (sender.connecting()) return false;
  if (!sender.established()) {
    ConnectionManager::confirm(sender);
    flush_control(sender.peer);
  }
  return true;
}

template <Transport T>
void Engine<T>::close(Connection& connection) {
  using Reason = wire::Close::Reason;
  progress();  // If the peer's Close frame is waiting to be read, we need not send ours.
  withdraw(connection, nullptr);
  Reason reason = Reason::finished;
  if (connection.sending()) {
    auto& sender = connection.as<Sender>();
    if (sender.connecting() || sender.unfinished()) reason = Reason::aborted;
    if (sender.tentative && !sender.established()) reason = Reason::abandoned;
    if (reason == Reason::finished) catch_oom([&] { sender.confirm_all_placements(); });
    egress_.eager().disown(sender);
  }
  connections_.close(connection, reason);
  flush_control();
}

template <Transport T>
void Engine<T>::describe(stats::Device& device, WorkerCounters& totals) {
  for_each_connection([&](Connection& connection) { connection.describe(device, totals); });
}

template <Transport T>
void Engine<T>::for_each_connection(auto visit) {
  connections_.table(Direction::sending).for_each(visit);
  connections_.table(Direction::receiving).for_each(visit);
}

// Runs `work`, and fails the worker if it runs out of memory. Queueing a frame allocates, and
// unwinding further would lose the rest of a batch of completions, or skip part of an abort.
template <Transport T>
void Engine<T>::catch_oom(auto work) {
  try {
    work();
  } catch (const std::bad_alloc&) {
    fail_for_lack_of_memory();
  }
}

template <Transport T>
void Engine<T>::fail_for_lack_of_memory() {
  fail_worker(errors::out_of_memory());
}

template <Transport T>
void Engine<T>::fail_worker(const Error& error) {
  if (failure_) return;
  failure_ = error;
  fail_all_connections();
}

template <Transport T>
void Engine<T>::fail_all_connections() {
  for_each_connection([&](Connection& connection) { connection.fail(*failure_); });
}

}  // namespace weft::engine
