// Plays the kernels with which nccl-tests fills its buffers and checks its results. The values are
// our own, and only the kernels' names and arguments are that program's.
#pragma once

#include <string>

#include "nccl/stand_in/kernel/fibers.h"

namespace weft::stand_in {

// Copies the launch's arguments. Returns an empty task if no such kernel has this demangled name.
Task nccl_tests_kernel(const std::string& name, void** arguments);

}  // namespace weft::stand_in
