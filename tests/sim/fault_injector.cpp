// Chooses and applies the fault injector's random events.
#include "sim/fault_injector.h"

namespace weft::sim {
namespace {

using Admin = Network::Nic::Admin;

void restore_nic(Network::Nic& nic) {
  nic.drops_outgoing = nic.drops_incoming = nic.dead = false;
  nic.admin = Admin::healthy;
}

}  // namespace

FaultInjector::FaultInjector(Random& random, std::list<Node>& nodes, unsigned period,
                             Sickness sickness)
    : random_(random),
      nodes_(nodes),
      moves_safe_rail_(random.percent(40)),
      period_(period),
      events_left_(random.between(1, 30)),
      sickness_(sickness) {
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
  if (!stalled_.empty() && random_.below(500) == 0) {
    if (stalled_.back()->admin == Admin::stalled) stalled_.back()->admin = Admin::healthy;
    stalled_.pop_back();
  }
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
  Node& node = any_node();
  Transport& transport = node.transport;
  const unsigned rail = random_.below(transport.capabilities().rails);
  if (rail == safe_rail_) return;
  Network::Nic& nic = transport.nic(rail);
  const unsigned way = random_.between(1, 4);
  nic.drops_outgoing = (way & 1) != 0;
  nic.drops_incoming = (way & 2) != 0;
  nic.dead = way == 4;
  nic.ever_unfit |= nic.dead;
  if (sickness_ != Sickness::none && random_.percent(50)) sicken(node, rail);
}

void FaultInjector::sicken(Node& node, unsigned rail) {
  Network::Nic& nic = node.transport.nic(rail);
  if (random_.percent(20)) restore_nic(nic);  // A NIC's data path can outlive its admin queue.
  nic.ever_unfit = true;
  // Each rail has one worker whose NIC may stay sick, so the other end of a link always recovers.
  const bool may_last = sickness_ == Sickness::lasting &&
                        &node == &*std::next(nodes_.begin(), rail % std::ssize(nodes_));
  nic.admin = may_last && random_.percent(50) ? Admin::fails_closes : Admin::stalled;
  nic.may_stay_sick |= may_last;
  if (!may_last) stalled_.push_back(&nic);
}

// Restores a random rail and makes it the safe rail, which is the one that is never broken. It does
// nothing if a NIC on that rail has ever been dead or sick, because such a NIC may be out of
// service for a while yet, or be missing from a handle.
void FaultInjector::move_safe_rail() {
  const unsigned rail = random_.below(shared_rails_);
  if (std::ranges::any_of(nodes_, [&](Node& node) { return node.transport.nic(rail).ever_unfit; }))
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
