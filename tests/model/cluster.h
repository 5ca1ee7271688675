// Runs every rank's proxy and GPU in one thread. Each rank has a clock of its own, and the rank
// that is furthest behind takes the next step.
#pragma once

#include <deque>

#include "model/gpu.h"
#include "model/proxy.h"

namespace model {

struct Rank {
  explicit Rank(Net& net) : proxy(net) {}

  Proxy proxy;
  Gpu gpu;
  Nanoseconds time = 0;  // The proxy does nothing before this time.
};

class Cluster {
 public:
  explicit Cluster(Net& net);

  Rank& operator[](std::size_t rank) { return ranks_[rank]; }
  // Makes a transfer that lives as long as the cluster.
  Transfer& transfer(Connection& connection, Protocol protocol, std::size_t messages);
  std::size_t messages() const { return messages_; }

  // Runs until every proxy has finished its operations, and leaves the clock at that time.
  void run();

 private:
  void run_plugin_threads();

  std::vector<Rank> ranks_;
  std::deque<Transfer> transfers_;
  std::size_t messages_ = 0;
};

}  // namespace model
