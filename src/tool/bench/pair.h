// Times and checks messages between two ranks. The plugin and the floor share the buffers'
// layout and the clock, so that their figures differ only by what carries the bytes.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "tool/bench/buffer.h"
#include "tool/bench/job.h"

namespace weft::bench {

// One slot for each message that can be in flight.
struct SlotLayout {
  explicit SlotLayout(const Options& options);

  std::size_t offset(std::size_t connection, std::size_t message) const {
    return (connection * per_connection + message % per_connection) * capacity;
  }
  std::size_t bytes() const { return connections * per_connection * capacity; }

  std::size_t connections, per_connection, capacity;
};

// Rank 0 sends to rank 1. Only in a ping-pong does anything come back.
struct PairBuffers {
  explicit PairBuffers(const Job& job, const Gpu* gpu = nullptr);

  bool sends, receives;
  SlotLayout slots;
  Buffer outgoing, incoming;
};

class Pair {
 public:
  virtual ~Pair() = default;

  virtual TransportInfo transport() const = 0;
  virtual const PairBuffers& buffers() const = 0;

  // `count` is in round trips, or in receives on each connection.
  virtual void ping_pong(std::size_t bytes, std::size_t count) = 0;
  virtual void send(std::size_t bytes, std::size_t count) = 0;
  virtual void receive(std::size_t bytes, std::size_t count) = 0;
  // Called while this rank has finished and the other has not.
  virtual void progress_while_waiting() = 0;
};

std::unique_ptr<Pair> make_plugin_pair(Job& job);
std::unique_ptr<Pair> make_put_pair(Job& job);
std::unique_ptr<Pair> make_libfabric_pair(Job& job);

void measure_pair(Job& job, Pair& pair);

}  // namespace weft::bench
