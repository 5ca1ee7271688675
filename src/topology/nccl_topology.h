// Describes the machine in the format of NCCL_TOPO_FILE. With only sysfs to go by, NCCL would limit
// a device to the PCIe link of its first NIC, and would not see what a hypervisor conceals.
#pragma once

#include <string>
#include <vector>

#include "topology/device_plan.h"

namespace weft::topology {

// Whether the user has told NCCL to fuse devices, with NCCL_NET_FORCE_MERGE or with an
// NCCL_NET_MERGE_LEVEL other than LOC.
bool fusion_is_asked_for();

// Returns the XML of the topology file, or an empty string if NCCL would discover the same topology
// by itself.
std::string nccl_topology(const Host& host, const std::vector<DevicePlan>& plans);

}  // namespace weft::topology
