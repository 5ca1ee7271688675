// Opens, owns and closes a worker's connections, of every kind.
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
  // Names the listener in its handle, and in connect requests.
  std::uint32_t nonce;
  // True if the listener accepts only RMA connections, and false if it accepts only two-sided ones.
  bool one_sided;
  // The connections that are open but that accept has not returned yet.
  List<Connection, Unaccepted> backlog;
  Poller poller;
  std::uint64_t communicator = 0;  // What its connections get as Connection::communicator.
};

class ConnectionManager {
 public:
  ConnectionManager(PeerTable& peers, const ConnectionFactory& factory,
                    std::chrono::seconds connect_timeout, bool backstop, std::uint64_t seed);

  Listener& listen(bool one_sided);
  // Takes a connection out of the backlog, or gives null if none is ready.
  Connection* accept(Listener& listener);
  void close(Listener& listener);
  // How many Close frames have asked for an answer. The count wraps.
  std::uint32_t closes_answered() const { return closes_answered_; }
  bool listening() const { return !listeners_.empty(); }

  // Opens a sending connection and queues its ConnectRequest. The connection can be used once it is
  // established. Throws SetupError.
  Connection& connect(const wire::Handle& handle, std::optional<std::uint16_t> rma_rank,
                      bool tentative, std::uint64_t communicator);
  // Queues the ConnectConfirm that lets the receiver accept a tentative connection. The
  // ConnectReply must have come.
  static void confirm(Connection& connection);

  // Queues a Close frame and destroys the connection. The caller must first have ended the
  // connection's access to memory.
  void close(Connection& connection, wire::Close::Reason reason);

  ConnectionTable& table(Direction direction) { return tables_[static_cast<int>(direction)]; }

  // Each on_frame returns false if it ignored the frame as stale or meant for another worker.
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
  // True if we have a backstop thread, which our handshake frames tell the peer.
  bool backstop_;
  std::mt19937_64 nonces_;
  TimedConnections timed_;
  std::unordered_map<std::uint32_t, Listener> listeners_;
  std::array<ConnectionTable, 2> tables_;

  // A ring of the nonces of recently closed receivers, so that a late duplicate of a ConnectRequest
  // does not open its connection again.
  std::array<std::uint64_t, 1024> recently_closed_{};
  std::size_t closed_count_ = 0;
  std::uint32_t closes_answered_ = 0;
};

}  // namespace weft::engine
