// Opens and closes connections, whatever protocol they will speak.
#pragma once

#include <array>
#include <chrono>
#include <random>
#include <unordered_map>

#include "engine/connection/factory.h"
#include "engine/connection/table.h"
#include "engine/peer/peer_table.h"

namespace weft::engine {

struct Listener {
  std::uint64_t nonce;
  bool one_sided;
  List<Connection, Unaccepted> backlog;
  Poller poller;
};

class ConnectionManager {
 public:
  ConnectionManager(PeerTable& peers, const ConnectionFactory& factory, std::chrono::seconds connect_timeout,
              bool backstop, std::uint64_t seed);

  Listener& listen(bool one_sided);
  Connection* accept(Listener& listener);
  void close(Listener& listener);
  bool listening() const { return !listeners_.empty(); }

  // The connection is usable once it is established. Throws SetupError.
  Connection& connect(const wire::Handle& handle, std::optional<std::uint16_t> rma_rank, bool tentative);
  // Lets the receiver accept a tentative connection whose Welcome has come.
  static void confirm(Connection& connection);

  // The protocol must have ended its access to memory.
  void close(Connection& connection, wire::Close::Reason reason);

  ConnectionTable& table(Direction direction) { return tables_[static_cast<int>(direction)]; }

  // Each is false if the frame was stale or foreign.
  bool on_frame(const wire::ConnectRequest& request, const wire::WorkerAddress& worker_address);
  bool on_frame(const wire::ConnectReply& reply, const wire::WorkerAddress& worker_address);
  bool on_frame(const wire::ConnectConfirm& confirm);
  bool on_frame(const wire::AddressUpdate& update, const wire::WorkerAddress& worker_address);
  bool on_frame(const wire::ConnectReject& reject);
  bool on_frame(const wire::Close& close);
  bool on_frame(const wire::CountCheck& check);
  bool on_frame(const wire::AddressAck& ack);

  void run_timers(Time now);

 private:
  Connection* open(Peer& peer, Connection::Kind kind, std::uint64_t nonce, std::uint16_t rma_rank,
 bool tentative);
  Connection* open_requested(const wire::ConnectRequest& request, Peer& peer);
  Connection* find_connecting(std::uint64_t nonce);
  void queue_request(Connection& connection);
  void queue_reply(Connection& connection);
  void check_connecting(Connection& connection, Time now);
  void remember_closed(std::uint64_t nonce);

  PeerTable& peers_;
  const ConnectionFactory factory_;
  std::chrono::seconds connect_timeout_;
  bool backstop_;
  std::mt19937_64 nonces_;
  TimedConnections timed_;
  std::unordered_map<std::uint64_t, Listener> listeners_;
  std::array<ConnectionTable, 2> tables_;

  // So that a late repeat of a Hello does not open a connection again.
  std::array<std::uint64_t, 1024> recently_closed_{};
  std::size_t closed_count_ = 0;
};

}  // namespace weft::engine
