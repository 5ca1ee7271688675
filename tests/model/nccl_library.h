// The functions that NCCL hands to a plugin. They are in a shared library of their own, as they are
// under NCCL, because a plugin may look for ncclGetVersion in the library that holds its logger.
#pragma once

#include "nccl/abi.h"

#pragma GCC visibility push(default)
extern "C" {

// Prints warnings, and also the other lines if NCCL_DEBUG is INFO.
void model_log(weft::abi::LogLevel level, unsigned long flags, const char* file, int line,
               const char* format, ...);
// Does nothing, like NCCL's callback when no profiler plugin is loaded.
weft::abi::Result model_profile(void** event, int action, void* parent, std::int64_t id,
                                void* data);
weft::abi::Result ncclGetVersion(int* version);

}  // extern "C"
#pragma GCC visibility pop
