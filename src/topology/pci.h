// Describes a PCI device and its place in the machine's PCI tree.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace weft::topology {

// The path from the machine down to a device: its CPU package, its NUMA node, its root bus, and
// then the address of each PCI bridge. The package or the node is an empty string if it is unknown.
using Ancestry = std::vector<std::string>;

// The lengths of the prefixes of an Ancestry that end at the NUMA node and at the root bus.
inline constexpr std::size_t kNumaDepth = 2;
inline constexpr std::size_t kRootDepth = 3;

struct PciDevice {
  std::string address;  // The PCI address, as in 0000:4f:00.0.
  std::uint16_t class_id = 0, vendor = 0, model = 0;
  Ancestry ancestry = Ancestry(kRootDepth);
  std::vector<std::string> rdma_names, interface_names;
  std::string sysfs_path;  // The device's canonical path in sysfs, or empty if it has none.
  bool hidden = false;     // True for a GPU that sysfs lists but that this container was not given.

  const std::string& numa_node() const { return ancestry[kNumaDepth - 1]; }
  const std::string& root_bus() const { return ancestry[kRootDepth - 1]; }
  std::span<const std::string> bridges() const { return std::span(ancestry).subspan(kRootDepth); }
  // Returns the addresses of the PCIe switches above the device, topmost first. A switch appears as
  // two bridges, and NCCL identifies it by the upper one.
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

// Returns the length of the common prefix of two ancestries. The longer it is, the closer the two
// devices are.
inline std::size_t shared_depth(const Ancestry& a, const Ancestry& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace weft::topology
