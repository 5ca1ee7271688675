// The rules that Weft's tuner follows in this process: the user's, and then the instance type's.
#pragma once

#include <string>

#include "tuner/table/table.h"

namespace weft::tuner {

struct RulesInForce {
  Table table;
  // Names each table that the rules come from, with its fingerprint. Empty if there is none.
  std::string sources;
};

// Returns the rules of WEFT_TUNER_FILE, followed by the default table of the instance type unless
// WEFT_DEFAULT_TUNING is off. Each file is read only once in a process, so that replacing it under
// a running job cannot give the ranks different rules. Throws SetupError if the file is bad, or if
// NCCL_TUNER_PLUGIN asks for Weft's tuner and there is no table. Thread-safe.
RulesInForce rules_in_force();

}  // namespace weft::tuner
