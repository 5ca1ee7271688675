// Divides RDMA NICs into groups, by the GPUs that they are close to in the PCI tree. The result
// depends on neither the order in which libfabric lists the NICs nor which GPUs a process may use,
// so all of a host's processes agree, as do hosts of one type.
#pragma once

#include <vector>

#include "topology/host.h"
#include "topology/nic.h"

namespace weft::topology {

// The NICs that become the rails of one device.
struct NicGroup {
  std::vector<Nic> rails;
  // The group's index among the groups that the machine would have with all its NICs, or -1 if
  // unknown. NCCL gets it as the device's railId.
  int position = -1;
};

std::vector<NicGroup> group_nics(const std::vector<Nic>& nics, const Host& host);

}  // namespace weft::topology
