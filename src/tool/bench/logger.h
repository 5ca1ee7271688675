// Stands in for NCCL's logger.
#pragma once

#include "nccl/abi.h"

namespace weft::bench {

// Writes to stderr: warnings always, and more if NCCL_DEBUG is INFO or TRACE.
abi::Logger logger_for(int rank);

}  // namespace weft::bench
