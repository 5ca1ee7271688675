// Matches GPUs with devices by their distance in the PCI tree.
#include "topology/gpu_affinity.h"

#include <algorithm>
#include <map>
#include <set>

#include "common/format.h"
#include "topology/instance.h"

namespace weft::topology {
namespace {

const PciDevice* first_nic(const DevicePlan& plan, const Host& host) {
  return host.find_nic(plan.rails.front().pci_address, plan.rails.front().device);
}

// Whether a NIC of the same model as `nic` is nearer to the GPU. Every NIC of the host is compared,
// even one that this process's container was not given.
bool has_nearer_nic(const PciDevice& gpu, const PciDevice& nic, const Host& host) {
  const std::size_t depth = shared_depth(gpu.ancestry, nic.ancestry);
  return std::ranges::any_of(host.nics, [&](const auto& other) {
    return other.same_model(nic) && shared_depth(gpu.ancestry, other.ancestry) > depth;
  });
}

std::vector<DevicePlan*> nearest(const PciDevice& gpu, std::vector<DevicePlan>& plans,
                                 const Host& host) {
  std::map<std::size_t, std::vector<DevicePlan*>> by_depth;
  for (DevicePlan& plan : plans) {
    const PciDevice* nic = first_nic(plan, host);
    by_depth[nic ? shared_depth(gpu.ancestry, nic->ancestry) : 0].push_back(&plan);
  }
  return by_depth.rbegin()->second;
}

}  // namespace

void assign_gpus(std::vector<DevicePlan>& plans, const Host& host) {
  std::map<std::vector<DevicePlan*>, std::vector<const PciDevice*>> sharers;
  for (const PciDevice& gpu : host.gpus) {
    if (!gpu.hidden) sharers[nearest(gpu, plans, host)].push_back(&gpu);
  }
  for (const auto& [devices, gpus] : sharers) {
    for (std::size_t g = 0; g < gpus.size(); ++g) {
      const std::size_t first = g * devices.size() / gpus.size();
      const std::size_t end = std::max(first + 1, (g + 1) * devices.size() / gpus.size());
      for (DevicePlan* plan : std::span(devices).subspan(first, end - first)) {
        const std::string& address = gpus[g]->address;
        plan->gpus.insert(std::ranges::upper_bound(plan->gpus, address), address);
        const PciDevice* nic = first_nic(*plan, host);
        if (!nic) continue;
        const bool has_nearer = has_nearer_nic(*gpus[g], *nic, host);
        if (!has_nearer && shared_depth(gpus[g]->ancestry, nic->ancestry) >= kRootDepth) continue;
        plan->distant_gpus.insert(address);
        if (has_nearer || missing_nics(host) > 0) plan->gpus_missing_their_nic.insert(address);
      }
    }
  }
}

std::string distance_warning(const std::vector<DevicePlan>& plans) {
  std::set<std::string> gpus;
  for (const DevicePlan& plan : plans) {
    if (plan.rails.front().over_ip || plan.chosen_by_user) continue;
    gpus.insert(plan.gpus_missing_their_nic.begin(), plan.gpus_missing_their_nic.end());
  }
  if (gpus.empty()) return {};
  return formatted(
      "no usable NIC is beside GPU{} {}, so the nearest are used, by a longer path that is slower "
      "and may rule out GPUDirect. Remedy: give this container the NICs beside them, or launch the "
      "instance with all its EFA interfaces; `weft topo` shows what is where",
      gpus.size() == 1 ? "" : "s", joined(gpus, ", "));
}

}  // namespace weft::topology
