// Splits a line of a log into words, and finds things among them.
#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace weft::tool::tune {

using Words = std::span<const std::string_view>;

// Replaces `words` with those of `line`. Reusing one vector saves an allocation for each line.
inline void split_words(std::string_view line, std::vector<std::string_view>& words) {
  words.clear();
  const auto is_blank = [](char c) { return c == ' ' || c == '\t'; };
  for (const char *at = line.data(), *end = at + line.size(); at != end;) {
    while (at != end && is_blank(*at)) ++at;
    const char* start = at;
    while (at != end && !is_blank(*at)) ++at;
    if (at != start) words.emplace_back(start, at - start);
  }
}

template <class Number>
std::optional<Number> number(std::string_view word) {
  Number value{};
  const auto [end, problem] = std::from_chars(word.data(), word.data() + word.size(), value);
  return problem == std::errc{} && end == word.data() + word.size() ? std::optional(value)
                                                                    : std::nullopt;
}

// Returns the first of `names` with which `word` starts, or an empty string. The rest of the word
// is ignored because a line of NCCL's log, which begins with a host name, may interrupt a row
// directly after the name, with no space between them.
inline std::string_view which_of(std::span<const std::string_view> names, std::string_view word) {
  const auto found = std::ranges::find_if(names, [&](auto name) { return word.starts_with(name); });
  return found == names.end() ? std::string_view() : *found;
}

inline bool has(Words words, std::string_view word) {
  return std::ranges::find(words, word) != words.end();
}

inline std::string_view word_after(Words words, std::string_view key) {
  const auto found = std::ranges::find(words, key);
  return words.end() - found > 1 ? found[1] : std::string_view();
}

}  // namespace weft::tool::tune
