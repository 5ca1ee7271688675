// Finds the best way to use this host's EFA NICs, by asking the device.
#pragma once

#include <vector>

#include "ofi/discovery.h"

namespace weft::ofi {

// None if libfabric lists none. Throws SetupError if it does, and no mode works.
std::vector<Nic> discover_efa(const Settings& settings);

// Throws SetupError if FI_EFA_USE_DEVICE_RDMA would make the provider abort on this NIC.
void check_device_rdma_variable(const Nic& nic);

}  // namespace weft::ofi
