// Ends a run that has gone wrong.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <utility>

#include "common/format.h"

namespace model {

// Prints the message and exits at once. An exception would have to pass through the plugin's
// frames, and the plugin's exit handlers would wait for threads that only the rig can run.
template <class... T>
[[noreturn]] void fail(fmt::format_string<T...> pattern, T&&... values) {
  std::fprintf(stderr, "model: %s\n", weft::formatted(pattern, std::forward<T>(values)...).c_str());
  _exit(1);
}

}  // namespace model
