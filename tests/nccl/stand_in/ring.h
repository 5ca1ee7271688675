#pragma once

#include "nccl/stand_in/records.h"

namespace weft::stand_in {

// One channel's share of an all-reduce, all-gather or reduce-scatter. Sums are of 32-bit integers.
void run_collective(const Communicator& communicator, const Channel& channel, unsigned function,
                    const Collective& collective);

[[noreturn]] void unsupported(const char* what);

}  // namespace weft::stand_in
