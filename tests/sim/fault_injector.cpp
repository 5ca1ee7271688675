// Chooses and applies the fault injector's random events.
#include "sim/fault_injector.h"

namespace weft::sim {
namespace {

void restore_nic(Network::Nic& nic) { nic.drops_outgoing = nic.drops_incoming = nic.dead = false; }

}  // namespace

FaultInjector::FaultInjector(Random& random, std::list<Node>& nodes, unsigned period)
    : random_(random),
      nodes_(nodes),
      moves_safe_rail_(random.percent(40)),
      period_(period),
      events_left_(random.between(1, 30)) {
  for (const Node& node : nodes)
    shared_rails_ = std::min(shared_rails_, node.transport.capabilities().rails);
  safe_rail_ = random.below(shared_rails_);
  while (random.percent(25)) break_nic();
}

void FaultInjector::step() {
  if (pause_left_ == 1) {
    for (Node& node : nodes_) node.paused = false;
  }
  if (pause_left_ > 0) --pause_left_;
  if (events_left_ == 0 || random_.below(period_) != 0) return;
  --events_left_;
  const unsigned event = random_.below(10);
  if (event < 5) {
    break_nic();
  } else if (event < 8) {
    restore(random_.below(kMaxRails));
  } else if (event == 8) {
    any_node().paused = true;
    pause_left_ = random_.between(1, 400);
  } else if (moves_safe_rail_) {
    move_safe_rail();
  }
}

void FaultInjector::break_nic() {
  Transport& transport = any_node().transport;
  const unsigned rail = random_.below(transport.capabilities().rails);
  if (rail == safe_rail_) return;
  Network::Nic& nic = transport.nic(rail);
  const unsigned way = random_.between(1, 4);
  nic.drops_outgoing = (way & 1) != 0;
  nic.drops_incoming = (way & 2) != 0;
  nic.dead = way == 4;
  nic.ever_dead |= nic.dead;
}

// Restores a random rail and makes it the safe rail, which is the one that is never broken. It does
// nothing if a NIC on that rail has ever been dead, because such a NIC may lack endpoints for
// another second, or be missing from a handle.
void FaultInjector::move_safe_rail() {
  const unsigned rail = random_.below(shared_rails_);
  if (std::ranges::any_of(nodes_, [&](Node& node) { return node.transport.nic(rail).ever_dead; }))
    return;
  restore(rail);
  safe_rail_ = rail;
}

void FaultInjector::restore(unsigned rail) {
  for (Node& node : nodes_) {
    if (rail < node.transport.capabilities().rails) restore_nic(node.transport.nic(rail));
  }
}

void FaultInjector::restore_all() {
  for (unsigned rail = 0; rail < kMaxRails; ++rail) restore(rail);
  for (Node& node : nodes_) node.paused = false;
  events_left_ = 0;
}

}  // namespace weft::sim
