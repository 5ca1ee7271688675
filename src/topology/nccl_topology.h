// Describes the machine in the format of NCCL_TOPO_FILE. With only sysfs to go by, NCCL would limit
// a device to the PCIe link of its first NIC, and would not see what a hypervisor conceals.
#pragma once

#include <string>
#include <vector>

#include "topology/device_plan.h"

namespace weft::topology {

// Whether the user has told NCCL which devices to fuse.
bool fusion_is_asked_for();

// Returns the XML of the topology file, or an empty string if NCCL would discover the same topology
// by itself.
std::string nccl_topology(const Host& host, const std::vector<DevicePlan>& plans);

}  // namespace weft::topology
