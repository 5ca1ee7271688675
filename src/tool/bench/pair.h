// Times and checks messages between two ranks. Runs through a plugin and on bare libfabric share
// the layout of the buffers and the timing, so that their figures differ only by what carries the
// bytes.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "tool/bench/buffer.h"
#include "tool/bench/job.h"

namespace weft::bench {

// Divides a buffer into slots of `capacity` bytes, with one slot for each message that can be in
// flight.
struct SlotLayout {
  explicit SlotLayout(const Options& options);

  std::size_t offset(std::size_t connection, std::size_t message) const {
    return (connection * per_connection + message % per_connection) * capacity;
  }
  std::size_t bytes() const { return connections * per_connection * capacity; }

  std::size_t connections, per_connection, capacity;
};

// The buffers of one rank. Rank 0 sends to rank 1, and only in a ping-pong does rank 1 send back.
struct PairBuffers {
  explicit PairBuffers(const Job& job, const Gpu* gpu = nullptr);

  bool sends, receives;
  SlotLayout slots;
  Buffer outgoing, incoming;
};

// One rank's end of whatever carries the messages: a net plugin, an RMA plugin or bare libfabric.
class Pair {
 public:
  virtual ~Pair() = default;

  virtual TransportInfo transport() const = 0;
  virtual const PairBuffers& buffers() const = 0;

  // Each of these three calls moves messages of `bytes` bytes, and returns when this rank's part is
  // done. Both ranks call ping_pong(), which makes `count` round trips. Otherwise rank 0 calls
  // send() while rank 1 calls receive(), and they complete `count` receives on each connection,
  // each of --group messages.
  virtual void ping_pong(std::size_t bytes, std::size_t count) = 0;
  virtual void send(std::size_t bytes, std::size_t count) = 0;
  virtual void receive(std::size_t bytes, std::size_t count) = 0;
  // The benchmark calls this repeatedly while this rank waits for the other in the barriers around
  // a transfer. A transport that moves data only when it is polled must poll in it.
  virtual void progress_while_waiting() = 0;
};

std::unique_ptr<Pair> make_plugin_pair(Job& job);
std::unique_ptr<Pair> make_put_pair(Job& job);
std::unique_ptr<Pair> make_libfabric_pair(Job& job);

void measure_pair(Job& job, Pair& pair);

}  // namespace weft::bench
