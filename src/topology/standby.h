// Gives each device that has only one NIC a standby: another device's NIC to fail over to.
#pragma once

#include <vector>

#include "topology/device_plan.h"

namespace weft::topology {

// Fills in each plan's `standby`, choosing among the rails of the other plans.
void assign_standbys(std::vector<DevicePlan>& plans, const Host& host);

}  // namespace weft::topology
