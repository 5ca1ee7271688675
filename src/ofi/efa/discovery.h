// Finds the best way to use this host's EFA NICs, by asking the device.
#pragma once

#include <vector>

#include "ofi/discovery.h"

namespace weft::ofi {

// Returns the EFA NICs in the best mode that works, or an empty list if no EFA NIC has a mode that
// the settings allow. Throws SetupError if the NICs fail to open and no mode works, if the limit on
// locked memory is too low, if libfabric has read a harmful variable, or if WEFT_FABRIC asks for
// efa-direct where only the efa fabric is offered.
std::vector<Nic> discover_efa(const Settings& settings);

// Throws SetupError if FI_EFA_USE_DEVICE_RDMA would make the provider abort on this NIC.
void check_device_rdma_variable(const Nic& nic);

}  // namespace weft::ofi
