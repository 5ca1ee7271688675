// Where a PCI device sits in the machine.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace weft::topology {

// The steps from the machine down to a device: its package, its NUMA node, its root bus, and then
// the address of each PCI bridge. A package or node that the machine does not tell is empty.
using Ancestry = std::vector<std::string>;

inline constexpr std::size_t kNumaDepth = 2;
inline constexpr std::size_t kRootDepth = 3;

struct PciDevice {
  std::string address;  // As in 0000:4f:00.0.
  std::uint16_t class_id = 0, vendor = 0, model = 0;
  Ancestry ancestry = Ancestry(kRootDepth);
  std::vector<std::string> rdma_names, interface_names;
  std::string sysfs_path;  // Resolved; empty if there is none.
  bool hidden = false;     // A GPU that sysfs lists, but that this container was not given.

  const std::string& numa_node() const { return ancestry[kNumaDepth - 1]; }
  const std::string& root_bus() const { return ancestry[kRootDepth - 1]; }
  std::span<const std::string> bridges() const { return std::span(ancestry).subspan(kRootDepth); }
  // From the top. A switch is two bridges, and NCCL knows it by the upper one.
  std::vector<std::string> switches() const {
    std::vector<std::string> upper;
    for (std::size_t i = bridges().size() % 2; i < bridges().size(); i += 2) {
      upper.push_back(bridges()[i]);
    }
    return upper;
  }
  bool is_efa() const { return vendor == 0x1d0f && model >> 4 == 0xefa; }
  bool same_model(const PciDevice& other) const {
    return vendor == other.vendor && model == other.model;
  }
};

// How many steps two ancestries share: the more, the closer.
inline std::size_t shared_depth(const Ancestry& a, const Ancestry& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace weft::topology
