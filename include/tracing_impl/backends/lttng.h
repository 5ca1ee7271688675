// The tracing back end for LTTng-UST. It is always on, because LTTng may start recording at any
// time. If each end began to count a connection's messages only when its recording started, the two
// ends would give one message different sequence numbers.
#pragma once

#include "tracing_impl/backend.h"

namespace weft::trace {

struct Lttng {
  static void start(RowGrouping /*rows*/) noexcept {}
  static bool on() noexcept { return true; }
  // LTTng needs no thread names from Weft, because its procname context records them.
  static void name_this_thread(const char* /*name*/) noexcept {}
  static void mark(const Event& event) noexcept;
  static std::uint64_t begin(const Event& event) noexcept;
  static void end(std::uint64_t range) noexcept;
};

}  // namespace weft::trace
