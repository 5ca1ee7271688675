// What EFA's error codes mean. libfabric's own code merges unrelated causes.
#pragma once

#include "common/error.h"

namespace weft::ofi {

struct Explanation {
  Blame blame;
  const char* meaning;
  const char* remedy;
};

// Null if the provider's code is none that we know.
const Explanation* explain_efa(Fault fault);

// Whether the provider's code is one that a NIC, the network or a closed endpoint can cause.
bool efa_blames_path(Fault fault);

}  // namespace weft::ofi
