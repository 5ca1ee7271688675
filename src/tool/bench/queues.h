// Queues of the requests in flight on one comm. Like NCCL's proxy, a queue completes its requests
// in order, and tests only its oldest send, its oldest receive and its oldest flush.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "tool/bench/connections.h"
#include "tool/bench/net.h"

namespace weft::bench {

[[noreturn]] void throw_wrong_size(int peer, std::size_t sent, int reported);

class RequestQueue {
 public:
  // posted() and completed() count the requests since the last restart().
  std::size_t posted() const { return posted_; }
  std::size_t completed() const { return completed_; }
  bool has_room() const { return posted_ - completed_ < depth_; }
  // Resets the counts. No request may be in flight.
  void restart() { posted_ = completed_ = 0; }

 protected:
  // Registers `memory`, within which every transfer must lie.
  RequestQueue(const Net& net, const Connection& connection, std::span<std::byte> memory,
               std::size_t depth)
      : plugin_(net.plugin()),
        comm_(connection.comm.get()),
        peer_(connection.peer),
        registration_(net, comm_, memory),
        depth_(depth) {}

  // Appends `request` and returns true. If `request` is null, which is how a plugin says that it
  // cannot take the call yet, nothing is appended and the result is false.
  bool push(loader::Request* request) {
    if (request != nullptr) request_at(posted_++) = request;
    return request != nullptr;
  }

  bool is_done(loader::Request* request, int* sizes) {
    int done = 0;
    require("test", plugin_.test(request, done, sizes), peer_);
    return done != 0;
  }

  loader::Request*& request_at(std::size_t index) { return requests_[index % requests_.size()]; }
  void pop() { ++completed_; }

  bool pop_if_done(int* sizes) {
    const bool done = completed_ < posted_ && is_done(request_at(completed_), sizes);
    completed_ += done;
    return done;
  }

  loader::Plugin& plugin_;
  loader::Comm* comm_;
  int peer_;
  Registration registration_;

 private:
  std::size_t depth_;
  std::size_t posted_ = 0;
  std::size_t completed_ = 0;
  std::array<loader::Request*, abi::kMaxRequests * loader::kMaxGroup> requests_{};
};

// The sends on one comm. post() returns whether the plugin took the send, and complete() whether
// the oldest send finished.
class SendQueue : public RequestQueue {
 public:
  SendQueue(const Net& net, const Connection& connection, std::span<std::byte> memory,
            std::size_t depth)
      : RequestQueue(net, connection, memory, depth) {}

  bool post(std::span<std::byte> bytes, int tag) {
    if (!has_room()) return false;
    loader::Request* request = nullptr;
    require("isend", plugin_.isend(comm_, bytes, tag, registration_.memory(), request), peer_);
    return push(request);
  }

  bool complete() {
    int size = 0;
    return pop_if_done(&size);
  }
};

class ReceiveQueue : public RequestQueue {
 public:
  // Each receive is a grouped receive of `group` messages, and up to `depth` receives may be in
  // flight.
  ReceiveQueue(const Net& net, const Connection& connection, std::span<std::byte> memory,
               std::size_t depth, std::size_t group = 1)
      : RequestQueue(net, connection, memory, depth),
        group_(group),
        arrivals_(net.gpu() ? depth : 0) {}

  // Posts a grouped receive, and returns whether the plugin took it. `room` is divided into one
  // buffer for each message. The buffers' tags count up from the sender's rank, because NCCL tags a
  // message with its sender's rank, and groups the messages of neighbouring ranks that share a
  // comm.
  bool post(std::span<std::byte> room) {
    if (!has_room()) return false;
    if (on_gpu()) arrival_at(posted()).room = room;
    cut(room);
    loader::Request* request = nullptr;
    require("irecv", plugin_.irecv(comm_, std::span(buffers_).first(group_), request), peer_);
    return push(request);
  }

  // Tests the oldest receive, and returns whether it finished. In GPU memory a receive finishes
  // only after its flush, and the result is also true if a receive has just arrived and awaits its
  // flush. Throws if a message of a finished receive does not have `expected_bytes`.
  bool complete(std::size_t expected_bytes) {
    if (on_gpu()) return complete_after_flush(expected_bytes);
    Sizes sizes;
    sizes.fill(-1);
    if (!pop_if_done(sizes.data())) return false;
    check(sizes, expected_bytes);
    return true;
  }

 private:
  using Sizes = std::array<int, loader::kMaxGroup>;
  struct Arrival {
    std::span<std::byte> room;
    Sizes sizes;
  };

  void cut(std::span<std::byte> room) {
    const std::size_t capacity = room.size() / group_;
    for (std::size_t i = 0; i < group_; ++i) {
      buffers_[i] = {room.subspan(i * capacity, capacity), peer_ + static_cast<int>(i),
                     registration_.memory()};
    }
  }

  void check(const Sizes& sizes, std::size_t expected_bytes) const {
    for (const int size : std::span(sizes).first(group_)) {
      if (size != static_cast<int>(expected_bytes)) throw_wrong_size(peer_, expected_bytes, size);
    }
  }

  bool on_gpu() const { return !arrivals_.empty(); }
  Arrival& arrival_at(std::size_t index) { return arrivals_[index % arrivals_.size()]; }
  bool flush_next_arrival();
  bool complete_after_flush(std::size_t expected_bytes);

  std::size_t group_;
  // The buffers and the received sizes of each receive in flight, which its flush needs. Empty for
  // host memory.
  std::vector<Arrival> arrivals_;
  // The number of receives into GPU memory, counting from the oldest, that have arrived but have
  // not yet been completed. For each of them, request_at() now gives the request of its flush, or
  // null if no flush was needed.
  std::size_t flushing_ = 0;
  std::array<loader::ReceiveBuffer, loader::kMaxGroup> buffers_;
};

}  // namespace weft::bench
