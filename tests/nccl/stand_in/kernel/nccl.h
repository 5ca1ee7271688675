// Plays NCCL's kernel on the CPU. The records that it reads are private to each release of NCCL.
#pragma once

#include <span>

#include "nccl/stand_in/kernel/fibers.h"

namespace weft::stand_in {

// Both copy the launch's arguments. The task that they return ends when the kernel's work is done
// or its communicator is aborted.
Task nccl_2_14_kernel(void** arguments);
// `version` is what ncclGetVersion gives.
Task nccl_kernel(int version, std::span<const std::byte> arguments);

}  // namespace weft::stand_in
