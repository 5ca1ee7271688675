// Formats strings with the fmt library, whose formatting code is compiled only in format.cpp.
// Inlining that code would add seconds to the build of every file, and linking libfmt would give
// the plugin one more library to load.
#pragma once

// FMT_HEADER_ONLY is undefined while fmt's smallest header is included, because that header would
// otherwise include all of the formatting code. A file that needs that code can still include
// <fmt/format.h>.
#pragma push_macro("FMT_HEADER_ONLY")
#undef FMT_HEADER_ONLY
#if __has_include(<fmt/base.h>)
// From fmt 11, base.h is the smallest header, because core.h includes format.h.
#include <fmt/base.h>
#else
#include <fmt/core.h>
#endif
#pragma pop_macro("FMT_HEADER_ONLY")

#include <string>
#include <string_view>

namespace weft {

std::string format_with(std::string_view pattern, fmt::format_args values);

template <class... T>
std::string formatted(fmt::format_string<T...> pattern, T&&... values) {
  const fmt::string_view text = pattern;
  return format_with({text.data(), text.size()}, fmt::make_format_args(values...));
}

std::string joined(const auto& texts, std::string_view separator) {
  std::string result;
  std::string_view before;
  for (const auto& text : texts) {
    result.append(before).append(text);
    before = separator;
  }
  return result;
}

}  // namespace weft
