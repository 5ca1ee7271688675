// An exception, put into the one line that Weft logs for it.
#pragma once

#include <array>

#include "common/error.h"

namespace weft::plugin::api {

struct Failure {
  Blame blame;
  std::array<char, 1000> line;  // Not on the heap, since memory may be what ran out.
};

// Describes the exception being handled.
Failure describe_exception(const char* call, const char* consequence) noexcept;

}  // namespace weft::plugin::api
