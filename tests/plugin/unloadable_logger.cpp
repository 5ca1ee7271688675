// A library that holds a logger, as NCCL's does, and that a test can unload.
#include "nccl/abi.h"

extern "C" [[gnu::visibility("default")]] void log_nothing(weft::abi::LogLevel, unsigned long,
                                                           const char*, int, const char*, ...) {}
