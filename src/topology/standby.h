// Gives a device with one NIC another to fail over to.
#pragma once

#include <vector>

#include "topology/device_plan.h"

namespace weft::topology {

// Fills in each plan's `standby`, from the rails of the others.
void assign_standbys(std::vector<DevicePlan>& plans, const Host& host);

}  // namespace weft::topology
