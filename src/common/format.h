// Formats strings with the fmt library, whose formatting code is compiled only in format.cpp.
// Inlining that code would add seconds to the build of every file, and linking libfmt would give
// the plugin one more library to load.
#pragma once

#include <fmt/core.h>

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
