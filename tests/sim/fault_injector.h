// Breaks and restores NICs, and pauses workers, at random. One rail, the safe rail, always works on
// every worker.
#pragma once

#include <list>

#include "sim/node.h"

namespace weft::sim {

// What the admin commands of a broken NIC may do.
enum class Sickness {
  none,
  passing,  // They may stall for a while.
  // On one worker they may also stall for good, or fail to close endpoints. No barrier is then left
  // for a write from such a NIC to itself, so the scenario must have none.
  lasting,
};

class FaultInjector {
 public:
  FaultInjector(Random& random, std::list<Node>& nodes, unsigned period, Sickness sickness);

  void step();
  void restore_all();
  // True if the same rail stays unbroken for the whole run. Only then may a test register memory on
  // just some of the rails, since otherwise all of those rails could be broken at once.
  bool has_fixed_safe_rail() const { return !moves_safe_rail_; }

 private:
  Node& any_node() { return *std::next(nodes_.begin(), random_.below(nodes_.size())); }
  void break_nic();
  void sicken(Node& node, unsigned rail);
  void move_safe_rail();
  void restore(unsigned rail);

  Random& random_;
  std::list<Node>& nodes_;
  unsigned shared_rails_ = kMaxRails;
  unsigned safe_rail_;
  const bool moves_safe_rail_;
  const unsigned period_;  // The average number of steps between two events.
  unsigned events_left_;
  unsigned pause_left_ = 0;
  const Sickness sickness_;
  // The NICs whose stalls will pass by themselves.
  std::vector<Network::Nic*> stalled_;
};

}  // namespace weft::sim
