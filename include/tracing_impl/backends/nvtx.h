// The NVTX tracing back end, for Nsight Systems. It is off unless a profiling tool has been
// injected into the process.
#pragma once

#include "tracing_impl/backend.h"

namespace weft::trace {

class Nvtx {
 public:
  static void start(RowGrouping rows) noexcept;
  static bool on() noexcept { return on_; }
  static void name_this_thread(const char* name) noexcept;
  static void mark(const Event& event) noexcept;
  static std::uint64_t begin(const Event& event) noexcept;
  static void end(std::uint64_t range) noexcept;

 private:
  static inline bool on_ = false;
};

}  // namespace weft::trace
