// Chooses the nearest NIC of another device as each single-rail device's standby.
#include "topology/standby.h"

namespace weft::topology {
namespace {

std::size_t nearness(const Nic& a, const Nic& b, const Host& host) {
  const PciDevice* first = host.find_nic(a.pci_address, a.device);
  const PciDevice* second = host.find_nic(b.pci_address, b.device);
  return first && second ? shared_depth(first->ancestry, second->ancestry) : 0;
}

// Returns the NIC of another device that is nearest to device `index`, or null if there is none.
// Ties go to the next device in order, so that neighbours do not all choose the same NIC.
const Nic* nearest_other(std::span<const DevicePlan> plans, std::size_t index, const Host& host) {
  const Nic& own = plans[index].rails.front();
  const Nic* best = nullptr;
  for (std::size_t step = 1; step < plans.size(); ++step) {
    for (const Nic& other : plans[(index + step) % plans.size()].rails) {
      if (!best || nearness(own, other, host) > nearness(own, *best, host)) best = &other;
    }
  }
  return best;
}

}  // namespace

void assign_standbys(std::vector<DevicePlan>& plans, const Host& host) {
  for (std::size_t index = 0; index < plans.size(); ++index) {
    DevicePlan& plan = plans[index];
    const Nic& own = plan.rails.front();
    // Only a device with one rail that can retransmit gets a standby, and not if WEFT_RAILS chose
    // that rail. The device must also be on EFA, the only network on which every NIC is known to
    // reach every other.
    if (plan.chosen_by_user || plan.rails.size() > 1 || !own.efa() || !own.mode.can_retransmit)
      continue;
    if (const Nic* other = nearest_other(plans, index, host)) {
      plan.standby.emplace(*other).standby = true;
    }
  }
}

}  // namespace weft::topology
