// Formats the text of errors.
#include "common/error.h"

#include "common/format.h"

namespace weft {

constexpr std::string_view kBeforeRemedy = ". Remedy: ";

std::string Error::describe_cause() const {
  return format_with(cause, fmt::make_format_args(values[0], values[1]));
}

SetupError::SetupError(Blame blame, std::string_view cause, std::string_view remedy)
    : std::runtime_error(formatted("{}{}{}", cause, kBeforeRemedy, remedy)),
      blame_(blame),
      cause_size_(cause.size()) {}

std::string_view SetupError::remedy() const {
  return std::string_view(what()).substr(cause_size_ + kBeforeRemedy.size());
}

}  // namespace weft
