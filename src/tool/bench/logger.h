// The logger that the benchmark gives to a plugin in place of NCCL's.
#pragma once

#include "nccl/abi.h"

namespace weft::bench {

// Returns a logger that writes to standard error. It always shows warnings, and shows more if
// NCCL_DEBUG is INFO or TRACE.
abi::Logger logger_for(int rank);

}  // namespace weft::bench
