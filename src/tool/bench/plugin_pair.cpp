// The latency, rate and bandwidth modes, through a net plugin.
#include <algorithm>
#include <chrono>
#include <deque>
#include <fstream>
#include <ranges>
#include <vector>

#include "common/format.h"
#include "tool/bench/pair.h"
#include "tool/bench/queues.h"

namespace weft::bench {
namespace {

Connections connect_pair(Job& job, const Net& net) {
  const int rank = job.bootstrap.rank();
  const std::vector<int> peer(job.options.connections + job.options.idle, 1 - rank);
  if (job.options.mode == Mode::latency) return open_connections(job, net, peer, peer);
  return rank == 0 ? open_connections(job, net, peer, {}) : open_connections(job, net, {}, peer);
}

class PluginPair final : public Pair {
 public:
  explicit PluginPair(Job& job)
      : job_(job),
        rank_(job.bootstrap.rank()),
        group_(job.options.group),
        net_(job),
        connections_(connect_pair(job, net_)),
        buffers_(job, net_.gpu()) {
    const std::size_t window = buffers_.slots.per_connection;
    const auto active = std::views::take(job.options.connections);
    for (const Connection& connection : connections_.sending | active) {
      sends_.emplace_back(net_, connection, slots(buffers_.outgoing, sends_.size(), 0, window),
                          window);
    }
    for (const Connection& connection : connections_.receiving | active) {
      receives_.emplace_back(net_, connection,
                             slots(buffers_.incoming, receives_.size(), 0, window),
                             job.options.depth, group_);
    }
    if (job.options.arrivals && buffers_.receives) {
      arrivals_.open(*job.options.arrivals);
      check_arrivals();
    }
  }

  TransportInfo transport() const override { return net_.transport(); }
  const PairBuffers& buffers() const override { return buffers_; }

  // Receives are posted before their messages are due, as NCCL's are. Each pass of the loop posts
  // new receives only after it has sent its reply, so that posting them does not add to the
  // measured latency.
  void ping_pong(std::size_t bytes, std::size_t count) override {
    SendQueue& sends = sends_[0];
    ReceiveQueue& receives = receives_[0];
    const std::size_t head_start = rank_ == 0 ? 1 : 0;
    sends.restart();
    receives.restart();
    while (sends.completed() < count || receives.completed() < count) {
      bool progressed = receives.complete(bytes);
      progressed |= post_sends(0, bytes, std::min(count, receives.completed() + head_start));
      progressed |= post_receives(0, count);
      progressed |= sends.complete();
      job_.backoff.after_pass(progressed);
    }
  }

  void send(std::size_t bytes, std::size_t count) override {
    drive(sends_, count * group_, [&](std::size_t connection) {
      const bool posted = post_sends(connection, bytes, count * group_);
      return sends_[connection].complete() || posted;
    });
  }

  void receive(std::size_t bytes, std::size_t count) override {
    drive(receives_, count, [&](std::size_t connection) {
      const bool posted = post_receives(connection, count);
      const bool arrived = receives_[connection].complete(bytes);
      if (arrived && arrivals_.is_open()) note_arrival();
      return arrived || posted;
    });
  }

  // The plugin is not called while this rank waits for the other, because NCCL's proxy makes no
  // call once its own requests are done. A plugin that needs such calls should stall in the
  // benchmark too.
  void progress_while_waiting() override {}

 private:
  void check_arrivals() const {
    if (arrivals_) return;
    throw std::runtime_error(formatted("cannot write '{}' (--arrivals)", *job_.options.arrivals));
  }

  // Writes the wall-clock time to the --arrivals file, and flushes it at once, so that a script can
  // follow the run and compare the times with those of its own actions, such as cutting a rail.
  void note_arrival() {
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    arrivals_ << formatted("{:.6f}\n", std::chrono::duration<double>(now).count()) << std::flush;
    check_arrivals();
  }

  std::span<std::byte> slots(const Buffer& buffer, std::size_t connection, std::size_t message,
                             std::size_t count) const {
    return buffer.bytes().subspan(buffers_.slots.offset(connection, message),
                                  count * buffers_.slots.capacity);
  }

  bool post_sends(std::size_t connection, std::size_t bytes, std::size_t limit) {
    SendQueue& queue = sends_[connection];
    const std::size_t before = queue.posted();
    while (queue.posted() < limit && queue.has_room() &&
           queue.post(slots(buffers_.outgoing, connection, queue.posted(), 1).first(bytes),
                      rank_ + static_cast<int>(queue.posted() % group_))) {
    }
    return queue.posted() > before;
  }

  bool post_receives(std::size_t connection, std::size_t limit) {
    ReceiveQueue& queue = receives_[connection];
    const std::size_t before = queue.posted();
    while (queue.posted() < limit && queue.has_room() &&
           queue.post(slots(buffers_.incoming, connection, queue.posted() * group_, group_))) {
    }
    return queue.posted() > before;
  }

  // Calls `advance` for each connection in turn, until every queue has completed `requests`
  // requests.
  template <class Queue, class Advance>
  void drive(std::deque<Queue>& queues, std::size_t requests, Advance advance) {
    for (Queue& queue : queues) queue.restart();
    for (bool finished = false; !finished;) {
      bool progressed = false;
      finished = true;
      for (std::size_t connection = 0; connection < queues.size(); ++connection) {
        progressed |= advance(connection);
        finished &= queues[connection].completed() == requests;
      }
      job_.backoff.after_pass(progressed);
    }
  }

  Job& job_;
  int rank_;
  std::size_t group_;
  Net net_;
  Connections connections_;
  PairBuffers buffers_;
  std::deque<SendQueue> sends_;
  std::deque<ReceiveQueue> receives_;
  std::ofstream arrivals_;
};

}  // namespace

std::unique_ptr<Pair> make_plugin_pair(Job& job) { return std::make_unique<PluginPair>(job); }

}  // namespace weft::bench
