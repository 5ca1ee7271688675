// A few workers and the flows between them, all drawn from one seed.
#pragma once

#include <list>

#include "sim/rma_team.h"
#include "sim/fault_injector.h"

namespace weft::sim {

// A flickering world is a failing one in miniature, so that a million can be run.
enum class Rails { healthy, failing, flapping };

class Scenario {
 public:
  Scenario(std::uint64_t seed, Rails rails);

  // Each runs until every flow is idle, and throws Violation if a rule breaks or progress stops.
  // On sound rails there is a backstop only from the first abort on: until then an end with no work
  // makes no call.
  void connect_flows();
  void transfer(bool last);
  void transfer_and_abort();
  // The next of those also takes a one-sided group from connect to close, if the protocol has one.
  void add_rma_team();
  void abort_rma_team();

  // Closes everything, then checks that nothing is left and no late byte landed.
  void shut_down();

  const FaultCounts& fault_counts() const { return network_.fault_counts(); }
  const Traffic& traffic() const { return traffic_; }

 private:
  Node& any_node() { return *std::next(nodes_.begin(), random_.below(nodes_.size())); }
  unsigned groups();
  void step();
  void run();
  void spread_addresses();

  Random random_;
  Network network_;
  const bool small_;
  const bool tagged_;
  bool backstop_;
  bool all_recover_ = true;
  Traffic traffic_;
  std::list<Flow> flows_;
  std::list<RmaTeam> teams_;
  std::list<Node> nodes_;  // Destroyed first: after a violation they may still use flows' memory.
  std::optional<FaultInjector> injector_;
};

}  // namespace weft::sim
