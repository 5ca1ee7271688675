// String helpers, and reading of environment variables.
#include "common/text.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

namespace weft {
namespace {

// std::tolower is not used, because the application may have set a locale and settings are always
// ASCII.
char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kBlank);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlank) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (;;) {
    const std::size_t end = text.find(separator);
    pieces.push_back(trim(text.substr(0, end)));
    if (end == std::string_view::npos) return pieces;
    text.remove_prefix(end + 1);
  }
}

bool iequals(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, lower, lower);
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char from : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t replace = diagonal + (lower(from) == lower(b[j]) ? 0 : 1);
      diagonal = std::exchange(row[j + 1], std::min({replace, row[j] + 1, row[j + 1] + 1}));
    }
  }
  return row.back();
}

std::uint32_t stable_hash(std::string_view bytes) {
  std::uint32_t hash = 0x811c9dc5;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x01000193;
  return hash;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(), lower);
  return result;
}

std::string printable(std::string_view text) {
  std::string result(text);
  std::ranges::replace_if(result, [](char c) { return c < ' ' || c > '~'; }, '?');
  return result;
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return std::string(trim(value ? value : ""));
}

std::string setting_text(const char* name) {
  const std::string text = environment(name);
  const bool quoted = text.size() >= 2 && text.front() == text.back() &&
                      (text.front() == '"' || text.front() == '\'');
  return quoted ? std::string(trim(text.substr(1, text.size() - 2))) : text;
}

std::vector<std::string> variables_starting(std::string_view prefix) {
  std::vector<std::string> names;
  for (char** entry = __atomic_load_n(&environ, __ATOMIC_ACQUIRE); entry && *entry; ++entry) {
    const std::string_view assignment = *entry;
    if (iequals(assignment.substr(0, prefix.size()), prefix))
      names.emplace_back(assignment.substr(0, assignment.find('=')));
  }
  return names;
}

}  // namespace weft
