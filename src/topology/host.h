// What this machine has, as far as choosing and describing devices needs it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "topology/pci.h"

namespace weft::topology {

struct Processor {
  std::string architecture, vendor, family, model;  // As uname and /proc/cpuinfo give them.
};

struct Host {
  std::string product;  // On EC2, the instance type.
  Processor processor;
  std::vector<std::string> numa_nodes;
  std::vector<PciDevice> gpus, nics;  // By address. A container may be unable to open some.
  std::vector<std::string> rdma_nics;
  std::map<std::string, std::string> pci_paths;     // By the name of an RDMA NIC.
  std::map<std::string, std::uint64_t> node_guids;  // Likewise.

  // In lanes, by the address of a GPU or a switch. Absent where sysfs does not tell.
  std::map<std::string, int> link_widths;

  // By address or, if that is empty, by the kernel's name for it. Null if there is none.
  const PciDevice* find_nic(const std::string& address, const std::string& name) const;
};

// Surveys at the first call only. Throws SetupError.
const Host& survey_host();

// Another machine, from the XML that lstopo wrote there. Throws SetupError, naming `origin`.
Host read_host(const std::string& xml, const std::string& origin);

std::string host_name();

}  // namespace weft::topology
