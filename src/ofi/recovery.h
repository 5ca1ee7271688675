// Decides on which NICs failover is possible, and which faults it can recover from.
#pragma once

#include <string>

#include "common/error.h"
#include "ofi/discovery.h"

namespace weft::ofi {

// Returns the reason why transfers on this NIC cannot be retransmitted after a fault, or an empty
// string if they can.
std::string obstacle_to_recovery(const Nic& nic, const Settings& settings);

// Whether a NIC, the network or a closed endpoint can cause `fault`, so that trying again may help.
bool is_retryable(const Nic& nic, Fault fault);

// Whether a device can go on without `nic`, after the NIC has refused with `refusal` to open
// something or to register memory.
bool can_skip_nic(const Nic& nic, Fault refusal);

}  // namespace weft::ofi
