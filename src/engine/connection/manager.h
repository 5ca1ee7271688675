// Opens and closes connections, whatever protocol they will speak.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <memory>
#include <random>
#include <unordered_map>

#include "engine/connection/table.h"
#include "engine/peer/peer_table.h"

namespace weft::engine {

struct Listener {
  std::uint64_t nonce;
  bool one_sided;
  List<Connection, Unaccepted> backlog;
  Poller poller;
};

class Switchboard {
 public:
  using Factory = std::function<std::unique_ptr<Connection>(const Identity&)>;

  Switchboard(Directory& directory, Factory factory, std::chrono::seconds connect_timeout,
              bool backstop, std::uint64_t seed);

  Listener& listen(bool one_sided);
  Connection* accept(Listener& listener);
  void close(Listener& listener);
  bool listening() const { return !listeners_.empty(); }

  // The connection is usable once it is established. Throws SetupError.
  Connection& dial(const wire::Handle& handle, std::optional<std::uint16_t> member, bool tentative);
  // Lets the receiver accept a tentative connection whose Welcome has come.
  static void confirm(Connection& connection);

  // The protocol must have ended its access to memory.
  void close(Connection& connection, wire::Close::Reason reason);

  ConnectionTable& table(Direction direction) { return tables_[static_cast<int>(direction)]; }

  // Each is false if the frame was stale or foreign.
  bool on_frame(const wire::Hello& hello, const wire::Card& card);
  bool on_frame(const wire::Welcome& welcome, const wire::Card& card);
  bool on_frame(const wire::Confirm& confirm);
  bool on_frame(const wire::Moved& moved, const wire::Card& card);
  bool on_frame(const wire::Reject& reject);
  bool on_frame(const wire::Close& close);
  bool on_frame(const wire::Tally& tally);
  bool on_frame(const wire::Seen& seen);

  void tick(Time now);

 private:
  Connection* open(Link& link, Direction direction, std::uint64_t nonce,
                   std::optional<std::uint16_t> member);
  Connection* answer(const wire::Hello& hello, Link& link);
  Connection* dialling(std::uint64_t nonce);
  void say_hello(Connection& connection);
  void say_welcome(Connection& connection);
  void check_dialling(Connection& connection, Time now);
  void remember_closed(std::uint64_t nonce);

  Directory& directory_;
  Factory factory_;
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
