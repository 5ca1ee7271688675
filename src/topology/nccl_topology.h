// The machine in the format of NCCL_TOPO_FILE. Left to sysfs, NCCL would limit a device to its
// first NIC's PCIe link, and would not see what a hypervisor conceals.
#pragma once

#include <string>
#include <vector>

#include "topology/device_plan.h"

namespace weft::topology {

// Whether the user has told NCCL which devices to fuse.
bool fusion_is_asked_for();

// Empty if NCCL would find out as much by itself.
std::string nccl_topology(const Host& host, const std::vector<DevicePlan>& plans);

}  // namespace weft::topology
