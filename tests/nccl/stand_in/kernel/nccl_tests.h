// Emulates the kernels with which nccl-tests fills its buffers and checks its results. Only the
// kernels' names and arguments come from nccl-tests; the stand-in generates values in its own way.
#pragma once

#include <string>

#include "nccl/stand_in/kernel/fibers.h"

namespace weft::stand_in {

// Copies a launch's arguments, and returns a task that emulates the launch. The task is empty if
// the demangled name is not that of a known nccl-tests kernel.
Task nccl_tests_kernel(const std::string& name, void** arguments);

}  // namespace weft::stand_in
