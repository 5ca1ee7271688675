// What the stand-in driver asks of the stand-in CUDA runtime that real NCCL runs on. A CPU plays
// that runtime's kernels, so its device memory neither faults nor needs a flush.
#pragma once

#include "gpu/stand_in.h"

namespace weft::gpu::runtime {

bool is_loaded();

// The GPU that holds this address, if it is in the runtime's device memory.
std::optional<int> owner_of(std::uint64_t address);

// The memory of the one cudaMalloc or cuMemMap that holds this address, if it is the runtime's.
std::optional<Range> mapping_of(std::uint64_t address);

}  // namespace weft::gpu::runtime
