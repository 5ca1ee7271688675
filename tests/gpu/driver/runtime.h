// The stand-in driver's queries to the stand-in CUDA runtime (tests/nccl/stand_in), on which real
// NCCL runs. That runtime runs its kernels on the CPU, so its device memory is ordinary host
// memory. Unlike the driver's own, it can be touched by the CPU and needs no flush.
#pragma once

#include "gpu/stand_in.h"

namespace weft::gpu::runtime {

bool is_loaded();

// Returns the GPU that holds the address, or nothing if it is not the runtime's device memory.
std::optional<int> owner_of(std::uint64_t address);

// Returns the range of the single cudaMalloc or cuMemMap that holds the address, or nothing if the
// address is not the runtime's device memory.
std::optional<Range> mapping_of(std::uint64_t address);

}  // namespace weft::gpu::runtime
