// Owns a worker's connections of one direction, and finds them by id or by nonce.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "engine/connection/connection.h"

namespace weft::engine {

class ConnectionTable {
 public:
  struct Vacancy {
    std::uint16_t id;
    std::uint8_t generation;
  };

  // Gives the id and generation that the next connection must take, or nothing if the table is
  // full. The id that has been free for longest is reused first.
  std::optional<Vacancy> vacancy() {
    if (free_.empty()) {
      if (slots_.size() == kMaxConnections) return {};
      slots_.emplace_back();
      free_.push_back(static_cast<std::uint16_t>(slots_.size() - 1));
    }
    return Vacancy{free_.front(), slots_[free_.front()].generation};
  }

  Connection& add(std::unique_ptr<Connection> connection) {
    assert(connection->id == free_.front());
    by_nonce_.emplace(connection->nonce, connection.get());
    free_.pop_front();
    return *(slots_[connection->id].connection = std::move(connection));
  }

  void erase(Connection& connection) {
    const std::uint16_t id = connection.id;
    by_nonce_.erase(connection.nonce);
    Slot& slot = slots_[id];
    slot.connection.reset();
    slot.generation = (slot.generation + 1) % wire::WriteImmediate::kGenerations;
    free_.push_back(id);
  }

  Connection* by_id(std::uint32_t id) const {
    return id < slots_.size() ? slots_[id].connection.get() : nullptr;
  }
  Connection* by_nonce(std::uint64_t nonce) const {
    const auto at = by_nonce_.find(nonce);
    return at == by_nonce_.end() ? nullptr : at->second;
  }

  // Visits every connection. The loop uses ids and not iterators, because a visit may poll, and a
  // ConnectRequest may then grow the table.
  template <class Visitor>
  void for_each(Visitor visit) const {
    for (std::uint32_t id = 0; id < slots_.size(); ++id) {
      if (Connection* connection = by_id(id)) visit(*connection);
    }
  }

 private:
  struct Slot {
    std::unique_ptr<Connection> connection;
    std::uint8_t generation = 0;
  };
  std::vector<Slot> slots_;
  std::deque<std::uint16_t> free_;
  std::unordered_map<std::uint64_t, Connection*> by_nonce_;
};

}  // namespace weft::engine
