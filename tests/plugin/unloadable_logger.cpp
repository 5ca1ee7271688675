// A stand-in for NCCL's library that holds only a logger. A test gives that logger to the plugin
// and calls dlclose on this library, to check that the plugin keeps it mapped.
#include "nccl/abi.h"

extern "C" [[gnu::visibility("default")]] void log_nothing(weft::abi::LogLevel, unsigned long,
                                                           const char*, int, const char*, ...) {}
