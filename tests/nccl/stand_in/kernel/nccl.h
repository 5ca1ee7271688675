// Emulates NCCL's GPU kernel on the CPU. The work records that the kernel reads are private to each
// release of NCCL.
#pragma once

#include <span>

#include "nccl/stand_in/kernel/fibers.h"

namespace weft::stand_in {

// nccl_2_14_kernel and nccl_kernel copy a launch's arguments, and return a task that emulates the
// launch. The task ends when the kernel's work is done or its communicator is aborted.
Task nccl_2_14_kernel(void** arguments);
// nccl_kernel serves NCCL 2.22 and later. `version` is the number that ncclGetVersion gives.
Task nccl_kernel(int version, std::span<const std::byte> arguments);

}  // namespace weft::stand_in
