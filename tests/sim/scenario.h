// One simulated run: a few workers, and the connections and RMA teams between them, all drawn from
// one seed.
#pragma once

#include <algorithm>
#include <list>

#include "sim/fault_injector.h"
#include "sim/rma_team.h"

namespace weft::sim {

// How the rails behave in a scenario. With `failing`, NICs break and recover at random. With
// `flapping` they do so far more often, and the scenario is kept small so that a million seeds can
// be run. With `timeless` they never delay anything for long, only mail may fail, and the clock
// stands still, so that a wait which only a timer would end shows as a hang.
enum class Rails { healthy, timeless, failing, flapping };

// With `rings`, the network is like EFA, nearly every worker has mailboxes, and most connections
// have rings. With `everything`, only a small share of the connections get standing grants.
enum class Focus { everything, rings };

class Scenario {
 public:
  Scenario(std::uint64_t seed, Rails rails, Focus focus);

  // connect_flows(), transfer() and transfer_and_abort() each run until every flow is idle, and
  // throw Violation if a rule is broken or progress stops. With healthy rails there is no backstop
  // until the first abort or RMA team, so an end with no work makes no call.
  void connect_flows();
  void transfer(bool last);
  void transfer_and_abort();
  // Aborts one flow after another while the rest go on, so that an abort often follows a fence.
  void transfer_and_abort_all();
  // Ends each flow that has rings with a message that misuses them.
  void misuse_rings();
  // Adds an RMA team, which the next call that runs the scenario, such as transfer(), takes from
  // connect to close. It does nothing with the tagged protocol, which has no RMA.
  void add_rma_team();
  void abort_rma_team();

  // Closes everything, and then checks that no peer or address is left and that no late byte
  // landed.
  void shut_down();

  bool has_rings() const { return std::ranges::any_of(flows_, &Flow::has_rings); }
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
  const bool timeless_;
  const bool on_rings_;
  const bool tagged_;
  bool backstop_;
  bool all_recover_ = true;
  unsigned fences_left_ = 0;  // How many more fences the scenario itself will ask for.
  Sickness sickness_ = Sickness::none;
  Traffic traffic_;
  std::list<Flow> flows_;
  std::list<RmaTeam> teams_;
  // The nodes are declared after the flows so that they are destroyed first. After a violation,
  // their engines may still refer to the flows' memory.
  std::list<Node> nodes_;
  std::optional<FaultInjector> injector_;
};

}  // namespace weft::sim
