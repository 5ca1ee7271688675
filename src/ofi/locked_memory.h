// Checks the process's locked-memory limit, against which registered host memory counts.
#pragma once

#include <string>

#include "ofi/domain.h"

namespace weft::ofi {

inline constexpr const char* kRaiseLockedMemory =
    "raise the locked-memory limit: `ulimit -l unlimited`, Docker's `--ulimit memlock=-1`, or "
    "LimitMEMLOCK=infinity for the service that starts the job";

// Throws SetupError if the locked-memory limit is too low for `workers` workers on a device that
// has `rails` NICs of the same kind as `domain`.
void require_locked_memory(const Domain& domain, unsigned rails, unsigned workers = 1);

}  // namespace weft::ofi
