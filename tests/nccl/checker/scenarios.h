#pragma once

#include <map>
#include <string>

#include "nccl/checker/rank.h"

namespace weft::checker {

// What every rank does, by name. Each throws if it finds something wrong.
const std::map<std::string, void (*)(Rank&)>& scenarios();

}  // namespace weft::checker
