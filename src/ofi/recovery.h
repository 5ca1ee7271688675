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

// Whether a refusal to open something or to register memory means that the NIC has failed, as
// opposed to a shortage or a bad argument.
bool is_nic_failure(Fault refusal);

// Whether a refusal means that an EFA NIC does not answer admin commands. The driver gives ETIME
// for the first such command, and ENODEV for later ones.
bool is_unresponsive(Fault refusal);

// Whether a device can go on without `nic`, after the NIC has refused with `refusal` to open
// something or to register memory.
bool can_skip_nic(const Nic& nic, Fault refusal);

}  // namespace weft::ofi
