#include "base/error.h"

#include "base/format.h"

namespace weft {

std::string Error::describe_cause() const {
  return format_with(cause, fmt::make_format_args(values[0], values[1]));
}

SetupError::SetupError(Blame blame, std::string_view cause, std::string_view remedy)
    : std::runtime_error(formatted("{}. Remedy: {}", cause, remedy)), blame_(blame) {}

}  // namespace weft
