// The scenarios that nccl_check can run.
#pragma once

#include <map>
#include <string>

#include "nccl/checker/rank.h"

namespace weft::checker {

// Maps each scenario's name to the function that every rank runs. A function throws if it finds
// something wrong.
const std::map<std::string, void (*)(Rank&)>& scenarios();

// Two scenarios, defined in one_sided.cpp, in which each rank puts a block into every other rank's
// window. put_by_gin uses GPU-initiated networking, and put_from_host uses ncclPutSignal.
void put_by_gin(Rank& rank);  // Needs NCCL 2.29.7 on the stand-in CUDA runtime.
void put_from_host(Rank& rank);

// The scenario that scripts/soak injects faults into, defined in soak.cpp.
void soak(Rank& rank);

// The scenario that tests/nccl/verdicts.py plants faults in, defined in steady.cpp.
void steady(Rank& rank);

// Runs and verifies each kind of operation once, on `count` values.
void every_operation(Rank& rank, const Communicator& comm, std::size_t count);

}  // namespace weft::checker
