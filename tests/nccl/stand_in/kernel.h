#pragma once

#include "nccl/stand_in/records.h"

namespace weft::stand_in {

// Plays NCCL's kernel on the CPU. Returns when its work is done or its communicator is aborted.
void run_kernel(const Communicator& communicator, std::uint64_t channels, const Work* work);

}  // namespace weft::stand_in
