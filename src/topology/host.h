// Describes a machine's GPUs, NICs and NUMA nodes, as far as planning the devices needs them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "topology/pci.h"

namespace weft::topology {

struct Processor {
  std::string architecture, vendor, family, model;  // The values that uname and /proc/cpuinfo give.
};

struct Host {
  // The DMI product name, which on EC2 is the instance type, or else WEFT_INSTANCE_TYPE.
  std::string product;
  bool on_ec2 = false;
  Processor processor;
  std::vector<std::string> numa_nodes;
  // The machine's GPUs and NICs, each sorted by PCI address. In a container, the lists may include
  // devices that cannot be opened.
  std::vector<PciDevice> gpus, nics;
  std::vector<std::string> rdma_nics;
  // Each RDMA NIC's path in sysfs, by the NIC's name.
  std::map<std::string, std::string> pci_paths;
  std::map<std::string, std::uint64_t> node_guids;  // Each RDMA NIC's node GUID, by the NIC's name.

  // The number of PCIe lanes of each GPU and switch, by PCI address. A device is absent if sysfs
  // does not give its width.
  std::map<std::string, int> link_widths;

  // Finds a NIC by its PCI address or, if `address` is empty, by its kernel name. Returns null if
  // there is no such NIC.
  const PciDevice* find_nic(const std::string& address, const std::string& name) const;
};

// Returns the description of this machine, which is surveyed at the first call only. Throws
// SetupError.
const Host& survey_host();

// Describes another machine from the XML that lstopo wrote there. Throws a SetupError that names
// `origin` if the XML cannot be read.
Host read_host(const std::string& xml, const std::string& origin);

std::string host_name();

}  // namespace weft::topology
