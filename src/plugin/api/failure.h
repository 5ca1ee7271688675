// Turns an exception into the one line that Weft logs for it.
#pragma once

#include <array>

#include "common/error.h"

namespace weft::plugin::api {

struct Failure {
  Blame blame;
  // The line is not on the heap, because the failure may be a lack of memory.
  std::array<char, 1000> line;
};

// Describes the exception that is being handled as a failure of `call`, and appends `consequence`.
Failure describe_exception(const char* call, const char* consequence) noexcept;

}  // namespace weft::plugin::api
