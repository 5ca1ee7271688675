// The one place where the fmt library's formatting code is compiled.
#include "common/format.h"

#include <fmt/format.h>

namespace weft {

std::string format_with(std::string_view pattern, fmt::format_args values) {
  return fmt::vformat(pattern, values);
}

}  // namespace weft
