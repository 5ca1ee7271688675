// The logger, the profiler callback and the version of the release of NCCL that the rig models.
#include "model/nccl_library.h"

#include <strings.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

using weft::abi::LogLevel;
using weft::abi::Result;

void model_log(LogLevel level, unsigned long, const char*, int, const char* format, ...) {
  static const char* const debug = std::getenv("NCCL_DEBUG");
  if (level != LogLevel::warn && (!debug || strcasecmp(debug, "INFO") != 0)) return;
  va_list values;
  va_start(values, format);
  std::vfprintf(stderr, format, values);
  va_end(values);
  std::fputc('\n', stderr);
}

Result model_profile(void**, int, void*, std::int64_t, void*) { return Result::success; }

Result ncclGetVersion(int* version) {
  *version = 2'30'07;
  return Result::success;
}
