// Works out which devices are nearest to each GPU, for warnings and for `weft topo`. NCCL makes the
// real choice, by the same measure.
#pragma once

#include <string>
#include <vector>

#include "topology/device_plan.h"

namespace weft::topology {

// Fills in each plan's `gpus` and `distant_gpus`.
void assign_gpus(std::vector<DevicePlan>& plans, const Host& host);

// Returns one warning that lists all the GPUs that have no RDMA NIC close to them in the PCI tree,
// or an empty string if there is no such GPU. WEFT_RAILS silences the warning, because a process
// may name only the NICs of its own GPU.
std::string distance_warning(const std::vector<DevicePlan>& plans);

}  // namespace weft::topology
