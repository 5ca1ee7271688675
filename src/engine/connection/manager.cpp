// The connection handshake, its repeats and timeouts, and the closing of connections.
#include "engine/connection/manager.h"

#include <algorithm>

#include "common/format.h"
#include "engine/connection/connection_errors.h"
#include "engine/connection/trace_names.h"

namespace weft::engine {
namespace {

using namespace std::chrono_literals;
using Kind = Connection::Kind;
using Reason = wire::Close::Reason;

// An unanswered handshake frame is repeated after kFirstRepeat, and then at intervals that double
// up to kSlowestRepeat.
constexpr Duration kFirstRepeat = 250ms;
constexpr Duration kSlowestRepeat = 4s;

void start_repeating(Connection& connection) {
  connection.handshake = {.repeat = Deadline(kFirstRepeat), .interval = kFirstRepeat};
  connection.timed.push_back(connection);
}

// True if the connection's handshake frame should be sent again now, in which case the next repeat
// is scheduled. Control packets rotate over the rails, so a repeat tries another rail.
bool repeat_is_due(Connection& connection, Time now) {
  Connection::Handshake& handshake = connection.handshake;
  if (connection.peer.control.still_queued(handshake.ticket) || !handshake.repeat.passed(now))
    return false;
  handshake.interval = std::min(2 * handshake.interval, kSlowestRepeat);
  handshake.repeat = Deadline(handshake.interval);
  return true;
}

bool ready_to_accept(const Connection& connection) {
  if (connection.tentative) return connection.established();
  // NCCL may stop calling once it has the connection, so our ConnectReply must have been sent
  // before accept returns it.
  return connection.peer.control.settled(connection.handshake.ticket) || connection.failure() ||
         connection.ending();
}

}  // namespace

ConnectionManager::ConnectionManager(PeerTable& peers, const ConnectionFactory& factory,
                                     std::chrono::seconds connect_timeout, bool backstop,
                                     std::uint64_t seed)
    : peers_(peers),
      factory_(factory),
      connect_timeout_(connect_timeout),
      backstop_(backstop),
      nonces_(seed) {}

Listener& ConnectionManager::listen(bool one_sided) {
  auto nonce = static_cast<std::uint32_t>(nonces_());
  while (listeners_.contains(nonce)) ++nonce;
  Listener& listener = listeners_[nonce];
  listener.nonce = nonce;
  listener.one_sided = one_sided;
  return listener;
}

Connection* ConnectionManager::accept(Listener& listener) {
  Connection* connection = listener.backlog.find(ready_to_accept);
  if (!connection) {
    // A sender that has died or failed will never confirm its connection. Returning that connection
    // lets its first receive report the failure, which is better than waiting here for ever.
    connection = listener.backlog.find([](const Connection& waiting) {
      return waiting.setup_state() == SetupState::unconfirmed &&
             (waiting.failure() || waiting.expired());
    });
  }
  if (connection) listener.backlog.remove(*connection);
  return connection;
}

void ConnectionManager::close(Listener& listener) {
  for (Connection& connection : listener.backlog) close(connection, Reason::aborted);
  listeners_.erase(std::uint32_t{listener.nonce});
}

Connection& ConnectionManager::connect(const wire::Handle& handle,
                                       std::optional<std::uint16_t> rma_rank, bool tentative,
                                       std::uint64_t communicator) {
  const std::string peer_name = wire::from_field(handle.name);
  if (const wire::Family ours = peers_.handle(0).family; handle.family != ours) {
    throw SetupError(Blame::usage,
                     formatted("{} uses the network {}, and we use {}", peer_name,
                               wire::from_field(handle.family), wire::from_field(ours)),
                     errors::unusable_addresses().remedy);
  }
  Peer* peer = peers_.add_from_handle(handle);
  if (!peer) {
    throw SetupError(Blame::usage, formatted("libfabric refused the addresses of {}", peer_name),
                     errors::unusable_addresses().remedy);
  }
  Connection* connection = open(*peer, rma_rank ? Kind::rma_origin : Kind::sender, nonces_(),
                                rma_rank.value_or(0), tentative);
  if (!connection) {
    throw SetupError(Blame::system,
                     formatted("one worker already sends on {} connections", kMaxConnections),
                     "use fewer channels or communicators, or raise WEFT_WORKERS");
  }
  connection->communicator = communicator;
  connection->attempt = {.listener = handle.listener, .give_up = Deadline(connect_timeout_)};
  if (trace::Range* range = connection->connect_range.get())
    range->begin(trace::Connect{end_of(*connection)});
  start_repeating(*connection);
  queue_request(*connection);
  return *connection;
}

void ConnectionManager::confirm(Connection& connection) {
  connection.handshake.ticket =
      connection.peer.control.push(wire::encode(wire::ConnectConfirm{.nonce = connection.nonce}));
  connection.on_confirmed();
}

// Makes a connection and gives it an id. Null if every id is in use.
Connection* ConnectionManager::open(Peer& peer, Kind kind, std::uint64_t nonce,
                                    std::uint16_t rma_rank, bool tentative) {
  ConnectionTable& connections = table(Identity::direction_of(kind));
  const auto vacancy = connections.vacancy();
  if (!vacancy) return nullptr;
  return &connections.add(factory_.make(
      {peer, timed_, kind, tentative, vacancy->id, vacancy->generation, nonce, rma_rank}));
}

void ConnectionManager::queue_request(Connection& connection) {
  const wire::WorkerAddress worker_address = peers_.address_for(connection.peer);
  const wire::ConnectRequest request{.answers_unprompted = backstop_,
                                     .rma_rank_plus_one = static_cast<std::uint16_t>(
                                         connection.is_rma() ? connection.rma_rank + 1 : 0),
                                     .tentative = connection.tentative,
                                     .connection = connection.id,
                                     .nonce = connection.nonce,
                                     .listener = connection.attempt.listener,
                                     .mailbox = connection.mailbox_address()};
  connection.handshake.ticket =
      connection.peer.control.push(wire::encode(request, &worker_address));
}

bool ConnectionManager::on_frame(const wire::ConnectRequest& request,
                                 const wire::WorkerAddress& worker_address) {
  Connection* connection = table(Direction::receiving).by_nonce(request.nonce);
  if (!connection && std::ranges::count(recently_closed_, request.nonce) > 0) return false;
  Peer* peer = peers_.add_from_address(worker_address);
  if (!peer || (connection && &connection->peer != peer)) return false;
  peer->liveness.answers_unprompted = request.answers_unprompted != 0;
  if (!connection) connection = open_requested(request, *peer);
  if (connection) queue_reply(*connection);
  return true;
}

void ConnectionManager::queue_reply(Connection& connection) {
  const wire::WorkerAddress ours = peers_.address_for(connection.peer);
  const wire::ConnectReply reply{.generation = connection.generation,
                                 .connection = connection.id,
                                 .acked_epoch = *connection.peer.epoch,
                                 .ingress_epoch = connection.ingress_epoch,
                                 .answers_unprompted = backstop_,
                                 .nonce = connection.nonce};
  connection.handshake.ticket = connection.peer.control.push(wire::encode(reply, &ours));
}

// Opens the receiving end that a ConnectRequest asks for. If it cannot, it queues a ConnectReject
// and returns null.
Connection* ConnectionManager::open_requested(const wire::ConnectRequest& request, Peer& peer) {
  const auto reject = [&](wire::ConnectReject::Reason reason) {
    peer.control.push(wire::encode(wire::ConnectReject{.reason = reason, .nonce = request.nonce}));
    return nullptr;
  };
  const auto listener = listeners_.find(request.listener);
  const bool one_sided = request.rma_rank_plus_one != 0;
  if (listener == listeners_.end() || listener->second.one_sided != one_sided)
    return reject(wire::ConnectReject::Reason::no_listener);
  Connection* connection = nullptr;
  try {
    connection = open(peer, one_sided ? Kind::rma_target : Kind::receiver, request.nonce,
                      one_sided ? request.rma_rank_plus_one - 1 : 0, request.tentative != 0);
  } catch (const std::bad_alloc&) {
    // The request is being handled inside a call on some other connection, so reject it and do not
    // fail that call.
    return reject(wire::ConnectReject::Reason::full);
  }
  if (!connection) return reject(wire::ConnectReject::Reason::full);
  connection->communicator = listener->second.communicator;
  connection->peer_id = request.connection;
  connection->on_mailbox_address(request.mailbox);
  connection->ingress_epoch = peers_.ingress_epoch();
  if (connection->tentative) start_repeating(*connection);
  listener->second.backlog.push_back(*connection);
  if (trace::on()) trace::mark(trace::Accept{end_of(*connection)});
  return connection;
}

Connection* ConnectionManager::find_connecting(std::uint64_t nonce) {
  Connection* connection = table(Direction::sending).by_nonce(nonce);
  return connection && connection->connecting() && !connection->failure() ? connection : nullptr;
}

bool ConnectionManager::on_frame(const wire::ConnectReply& reply,
                                 const wire::WorkerAddress& worker_address) {
  if (Connection* known = table(Direction::sending).by_nonce(reply.nonce);
      known && known->tentative && known->established()) {
    // The receiver repeats its ConnectReply until a ConnectConfirm reaches it, so ours may have
    // been lost.
    confirm(*known);
    return true;
  }
  Connection* connection = find_connecting(reply.nonce);
  if (!connection || worker_address.head.worker != connection->peer.id ||
      reply.connection >= kMaxConnections ||
      reply.generation >= wire::WriteImmediate::kGenerations) {
    return false;
  }
  if (!peers_.add_from_address(worker_address)) {
    connection->fail(errors::unusable_addresses());
    return true;
  }
  peers_.on_epoch_acked(connection->peer, reply.acked_epoch);
  connection->peer.liveness.answers_unprompted = reply.answers_unprompted != 0;
  connection->peer_id = reply.connection;
  connection->peer_generation = reply.generation;
  connection->ingress_epoch = reply.ingress_epoch;
  connection->stop_connecting();
  if (!connection->ending()) timed_.remove(*connection);
  return true;
}

bool ConnectionManager::on_frame(const wire::ConnectConfirm& confirm) {
  Connection* connection = table(Direction::receiving).by_nonce(confirm.nonce);
  if (!connection || connection->setup_state() != SetupState::unconfirmed) return false;
  connection->on_confirmed();
  if (!connection->ending()) timed_.remove(*connection);
  return true;
}

bool ConnectionManager::on_frame(const wire::AddressUpdate& /*update*/,
                                 const wire::WorkerAddress& worker_address) {
  peers_.on_address_update(worker_address);
  return true;
}

bool ConnectionManager::on_frame(const wire::ConnectReject& reject) {
  Connection* connection = find_connecting(reject.nonce);
  if (!connection) return false;
  connection->fail(reject.reason == wire::ConnectReject::Reason::full ? errors::peer_full()
                                                                      : errors::no_listener());
  return true;
}

bool ConnectionManager::on_frame(const wire::Close& close) {
  const Direction ours = close.from_sender ? Direction::receiving : Direction::sending;
  if (Connection* connection = table(ours).by_nonce(close.nonce)) {
    connection->on_close(close);
    if (close.wants_answer) ++closes_answered_;
  } else if (close.from_sender) {
    // The Close may have overtaken its ConnectRequest, which must then be ignored.
    remember_closed(close.nonce);
  }
  // An unknown nonce is no error: when both ends close at once, neither finds the connection.
  return true;
}

bool ConnectionManager::on_frame(const wire::CountCheck& check) {
  const Direction ours = check.from_sender ? Direction::receiving : Direction::sending;
  Connection* connection = table(ours).by_nonce(check.nonce);
  if (!connection) return false;
  if (!connection->stall.expected_count) connection->stall.expected_count = check.count;
  if (!check.from_sender) connection->queue_count_check();
  return true;
}

bool ConnectionManager::on_frame(const wire::AddressAck& ack) {
  peers_.on_address_ack(ack);
  return true;
}

void ConnectionManager::close(Connection& connection, Reason reason) {
  Peer& peer = connection.peer;
  connection.queue_close(reason);
  if (connection.connecting()) connection.stop_connecting();
  if (trace::on()) {
    trace::mark(trace::Close{{.end = end_of(connection),
                              .messages = connection.counters.messages,
                              .bytes = connection.counters.bytes()}});
  }
  if (!connection.sending()) remember_closed(connection.nonce);
  table(connection.direction()).erase(connection);
  peers_.expire_if_unused(peer);
}

void ConnectionManager::remember_closed(std::uint64_t nonce) {
  recently_closed_[closed_count_++ % recently_closed_.size()] = nonce;
}

void ConnectionManager::run_timers(Time now) {
  for (Connection& connection : timed_) {
    if (connection.connecting()) {
      check_connecting(connection, now);
    } else if (connection.setup_state() == SetupState::abandoned) {
      close(connection, Reason::aborted);
    } else if (connection.ending()) {
      connection.check_grace(now);
    } else if (repeat_is_due(connection, now)) {
      queue_reply(connection);  // Only a receiver that still awaits its ConnectConfirm gets here.
    }
  }
  peers_.run_timers(now);
}

void ConnectionManager::check_connecting(Connection& connection, Time now) {
  if (connection.attempt.give_up.passed(now)) {
    connection.fail(
        errors::never_answered(connect_timeout_.count(), connection.peer.liveness.fault));
  } else if (repeat_is_due(connection, now)) {
    queue_request(connection);
  }
}

}  // namespace weft::engine
