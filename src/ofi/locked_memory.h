// Registered host memory counts against the process's locked-memory limit.
#pragma once

#include <string>

#include "ofi/domain.h"

namespace weft::ofi {

inline constexpr const char* kRaiseLockedMemory =
    "raise the locked-memory limit: `ulimit -l unlimited`, Docker's `--ulimit memlock=-1`, or "
    "LimitMEMLOCK=infinity for the service that starts the job";

// Throws SetupError if the limit cannot hold that many workers on a device of such rails.
void require_locked_memory(const Domain& domain, unsigned rails, unsigned workers = 1);

}  // namespace weft::ofi
