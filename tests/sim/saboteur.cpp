#include "sim/saboteur.h"

namespace weft::sim {
namespace {

void mend_nic(Network::Nic& nic) { nic.mute = nic.deaf = nic.dead = false; }

}  // namespace

Saboteur::Saboteur(Random& random, std::list<Node>& nodes, unsigned period)
    : random_(random),
      nodes_(nodes),
      moves_lifeline_(random.percent(40)),
      period_(period),
      deeds_left_(random.between(1, 30)) {
  for (const Node& node : nodes)
    shared_rails_ = std::min(shared_rails_, node.port.capabilities().rails);
  lifeline_ = random.below(shared_rails_);
  while (random.percent(25)) break_nic();
}

void Saboteur::step() {
  if (pause_left_ == 1) {
    for (Node& node : nodes_) node.paused = false;
  }
  if (pause_left_ > 0) --pause_left_;
  if (deeds_left_ == 0 || random_.below(period_) != 0) return;
  --deeds_left_;
  const unsigned deed = random_.below(10);
  if (deed < 5) {
    break_nic();
  } else if (deed < 8) {
    mend(random_.below(kMaxRails));
  } else if (deed == 8) {
    any_node().paused = true;
    pause_left_ = random_.between(1, 400);
  } else if (moves_lifeline_) {
    move_lifeline();
  }
}

void Saboteur::break_nic() {
  Port& port = any_node().port;
  const unsigned rail = random_.below(port.capabilities().rails);
  if (rail == lifeline_) return;
  Network::Nic& nic = port.nic(rail);
  const unsigned way = random_.between(1, 4);
  nic.mute = (way & 1) != 0;
  nic.deaf = (way & 2) != 0;
  nic.dead = way == 4;
  nic.ever_dead |= nic.dead;
}

// A NIC that has been dead may lack endpoints for a second more, or be absent from a handle.
void Saboteur::move_lifeline() {
  const unsigned rail = random_.below(shared_rails_);
  if (std::ranges::any_of(nodes_, [&](Node& node) { return node.port.nic(rail).ever_dead; }))
    return;
  mend(rail);
  lifeline_ = rail;
}

void Saboteur::mend(unsigned rail) {
  for (Node& node : nodes_) {
    if (rail < node.port.capabilities().rails) mend_nic(node.port.nic(rail));
  }
}

void Saboteur::mend_all() {
  for (unsigned rail = 0; rail < kMaxRails; ++rail) mend(rail);
  for (Node& node : nodes_) node.paused = false;
  deeds_left_ = 0;
}

}  // namespace weft::sim
