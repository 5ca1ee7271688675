// Where a transfer can be done again, and after which faults.
#pragma once

#include <string>

#include "common/error.h"
#include "ofi/discovery.h"

namespace weft::ofi {

// Why a port on this NIC cannot recover. Empty if it can.
std::string obstacle_to_recovery(const Nic& nic, const Settings& settings);

// As engine::Endpoints::of_path.
bool is_retryable(const Nic& nic, Fault fault);

// Whether a device can do without a NIC that refuses to open or register something in this way.
bool dispensable(const Nic& nic, Fault refusal);

}  // namespace weft::ofi
