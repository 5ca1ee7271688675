// Works out which devices are nearest to each GPU in the PCI tree, for warnings and for `weft
// topo`. NCCL itself chooses the device that a GPU uses, and goes by the same distance.
#pragma once

#include <string>
#include <vector>

#include "topology/device_plan.h"

namespace weft::topology {

// Fills in each plan's `gpus`, `distant_gpus` and `gpus_missing_their_nic`.
void assign_gpus(std::vector<DevicePlan>& plans, const Host& host);

// Returns one warning that lists all the GPUs whose nearest RDMA NIC is missing or unusable,
// or an empty string if there is no such GPU. Devices from WEFT_RAILS cause no warning, because a
// user may list for each process only the NICs of its own GPU, and those are far from the others.
std::string distance_warning(const std::vector<DevicePlan>& plans);

}  // namespace weft::topology
