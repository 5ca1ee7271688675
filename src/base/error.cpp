#include "base/error.h"

#include <fmt/format.h>

namespace weft {

std::string Error::describe_cause() const {
  return fmt::format(fmt::runtime(cause), values[0], values[1]);
}

SetupError::SetupError(Blame blame, std::string_view cause, std::string_view remedy)
    : std::runtime_error(fmt::format("{}. Remedy: {}", cause, remedy)), blame_(blame) {}

}  // namespace weft
