// Writes an emulated machine's PCI devices out as a sysfs tree and as an hwloc topology.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "efa/spec.h"

namespace efa {

struct PciTree {
  struct NicIdentity {
    std::string name;
    std::uint64_t guid;
  };
  std::vector<NicIdentity> nics;
  std::vector<std::string> gpus;  // The PCI addresses of the GPUs that are not hidden.
};

// Writes sys/, proc/, dev/ and topology.xml into a machine's folder, and returns the devices.
PciTree write_pci_tree(const Spec& spec, std::uint32_t identity, const std::string& folder);

}  // namespace efa
