// Which devices are nearest to each GPU. NCCL makes the real choice, by the same measure.
#pragma once

#include <string>
#include <vector>

#include "topology/device_plan.h"

namespace weft::topology {

// Fills in each plan's `gpus` and `distant_gpus`.
void assign_gpus(std::vector<DevicePlan>& plans, const Host& host);

// One line on all the GPUs that have no RDMA NIC beside them; empty if there is none.
// WEFT_RAILS silences it, since a process may name only the NICs of its own GPU.
std::string distance_warning(const std::vector<DevicePlan>& plans);

}  // namespace weft::topology
