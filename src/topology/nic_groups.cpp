// Sorts the NICs into pools by the GPUs that they serve, and then cuts each pool into groups. Each
// group becomes one of the devices that NCCL sees.
#include "topology/nic_groups.h"

#include <algorithm>
#include <array>
#include <map>

#include "common/limits.h"
#include "topology/instance.h"

namespace weft::topology {
namespace {

using NicsByName = std::map<std::string, const Nic*>;

// The NICs that are divided among one set of GPUs.
struct NicPool {
  // The point in the PCI tree that the pool's NICs and GPUs are all beneath. NICs with the same
  // place are in the same pool.
  Ancestry place;
  std::size_t gpus = 0;
  // The number of NICs in the pool, including any that libfabric does not list.
  std::size_t installed = 0;
  std::vector<const Nic*> offered;
};

std::size_t divide_up(std::size_t a, std::size_t b) { return (a + b - 1) / b; }

Ancestry first_steps(const Ancestry& ancestry, std::size_t depth) {
  return {ancestry.begin(), ancestry.begin() + static_cast<std::ptrdiff_t>(depth)};
}

// For each GPU, finds the lowest point above it in the PCI tree that also has a NIC beneath it.
// Returns the number of GPUs at each such point.
std::map<Ancestry, std::size_t> gpus_by_place(const Host& host,
                                              const std::vector<const PciDevice*>& nics) {
  std::map<Ancestry, std::size_t> gpu_counts;
  for (const PciDevice& gpu : host.gpus) {
    std::size_t depth = 0;
    for (const PciDevice* nic : nics) {
      depth = std::max(depth, shared_depth(gpu.ancestry, nic->ancestry));
    }
    ++gpu_counts[first_steps(gpu.ancestry, depth)];
  }
  return gpu_counts;
}

// Returns an empty pool for the place where `nic` belongs. `gpu_counts` is the result of
// gpus_by_place. The NIC joins the closest GPUs under its root bus, if there are any. Otherwise a
// NIC on a PCIe switch is pooled with the other NICs on that switch, and any other NIC with the
// GPUs of its NUMA node that have no closer NIC. Failing that, it is a pool by itself.
NicPool pool_of(const PciDevice& nic, const std::map<Ancestry, std::size_t>& gpu_counts) {
  const bool on_switch = nic.bridges().size() >= 2;
  for (std::size_t depth = nic.ancestry.size(); depth >= (on_switch ? kRootDepth : kNumaDepth);
       --depth) {
    const auto nearest = gpu_counts.find(first_steps(nic.ancestry, depth));
    if (nearest != gpu_counts.end()) return {.place = nearest->first, .gpus = nearest->second};
  }
  if (on_switch) return {.place = first_steps(nic.ancestry, nic.ancestry.size() - 1)};
  return {.place = {nic.address}};
}

// Sorts the NICs into pools, and returns the pools in the order of their first NICs' addresses.
std::vector<NicPool> pools_of(const std::map<const PciDevice*, NicsByName>& available,
                              const Host& host) {
  std::vector<const PciDevice*> installed;
  for (const PciDevice& nic : host.nics) {
    const auto alike = [&](const auto& entry) { return entry.first->same_model(nic); };
    if (std::ranges::any_of(available, alike)) installed.push_back(&nic);
  }
  const auto gpu_counts = gpus_by_place(host, installed);
  std::vector<NicPool> pools;
  for (const PciDevice* nic : installed) {
    const NicPool empty = pool_of(*nic, gpu_counts);
    auto pool = std::ranges::find(pools, empty.place, &NicPool::place);
    if (pool == pools.end()) pool = pools.insert(pool, empty);
    const auto entry = available.find(nic);
    pool->installed += entry == available.end() ? 1 : entry->second.size();
    if (entry == available.end()) continue;
    for (const auto& [name, offered] : entry->second) pool->offered.push_back(offered);
  }
  return pools;
}

// Reorders EFA NICs so that their indices on their cards go 0, 1, 0, 1 and so on. Two EFA NICs can
// share a card, in a bus order that varies between hosts, and a NIC should talk to a peer's NIC of
// the same index. Rail i talks to rail i, so this order achieves that. The low byte of a NIC's GUID
// is its index on the card. The order is left alone if any NIC's index is unknown.
void alternate_card_indices(std::vector<const Nic*>& nics, const Host& host) {
  std::array<std::vector<const Nic*>, 2> by_index;
  for (const Nic* nic : nics) {
    const auto guid = host.node_guids.find(nic->device);
    if (!nic->efa() || guid == host.node_guids.end()) return;
    const std::size_t index = guid->second & 0xff;
    if (index >= by_index.size()) return;
    by_index[index].push_back(nic);
  }
  auto next = nics.begin();
  for (std::size_t card = 0; next != nics.end(); ++card) {
    for (const auto& alike : by_index) {
      if (card < alike.size()) *next++ = alike[card];
    }
  }
}

// Returns how many groups, and so devices, the pool has when libfabric lists all its NICs. It is
// the fewest that gives each GPU the same number of groups and no group more than kMaxRails NICs,
// but never more than there are NICs.
std::size_t groups_when_whole(const NicPool& pool) {
  const std::size_t users = std::max<std::size_t>(pool.gpus, 1);
  return std::min(pool.installed, users * divide_up(pool.installed, users * kMaxRails));
}

}  // namespace

std::vector<NicGroup> group_nics(const std::vector<Nic>& nics, const Host& host) {
  std::map<const PciDevice*, NicsByName> placed;
  NicsByName unplaced;
  for (const Nic& nic : nics) {
    const PciDevice* device = host.find_nic(nic.pci_address, nic.device);
    (device ? placed[device] : unplaced)[nic.name] = &nic;
  }
  std::vector<NicPool> pools = pools_of(placed, host);
  const auto beside_gpu = [](const NicPool& pool) {
    return pool.gpus > 0 && pool.place.size() >= kRootDepth && !pool.offered.empty();
  };
  const bool only_beside_gpus =
      instance_of(host.product).skips_nics_without_gpu && std::ranges::any_of(pools, beside_gpu);

  std::vector<NicGroup> groups;
  std::size_t position = 0;
  for (NicPool& pool : pools) {
    if (only_beside_gpus && !beside_gpu(pool)) pool.offered.clear();
    alternate_card_indices(pool.offered, host);
    // If only some of the pool's NICs are available, as in a container, there are fewer groups
    // rather than smaller ones. NCCL may give a GPU only one device, and a smaller group would then
    // cost that GPU bandwidth.
    const std::size_t whole = groups_when_whole(pool);
    const std::size_t size = pool.offered.size();
    const std::size_t count = divide_up(size * whole, pool.installed);
    const std::size_t first = groups.size();
    for (std::size_t i = 0; i < count; ++i) {
      groups.push_back({.position = static_cast<int>(position + i)});
    }
    for (std::size_t i = 0; i < size; ++i) {
      groups[first + i * count / size].rails.push_back(*pool.offered[i]);
    }
    position += whole;
  }
  for (const auto& [name, nic] : unplaced) groups.push_back({.rails = {*nic}});
  return groups;
}

}  // namespace weft::topology
