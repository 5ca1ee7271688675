#pragma once

#include <map>
#include <string>

#include "nccl/checker/rank.h"

namespace weft::checker {

// What every rank does, by name. Each throws if it finds something wrong.
const std::map<std::string, void (*)(Rank&)>& scenarios();

// The scenarios of one_sided.cpp, in which each rank puts a block into every other's window.
void put_by_gin(Rank& rank);  // NCCL 2.29.7 on the stand-in runtime.
void put_from_host(Rank& rank);

}  // namespace weft::checker
