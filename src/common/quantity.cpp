// Parses and formats numbers with units.
#include "common/quantity.h"

#include <algorithm>
#include <charconv>
#include <initializer_list>

#include "common/text.h"

namespace weft {
namespace {

struct Suffix {
  // The accepted spellings of the unit, separated by |.
  std::string_view spellings;
  std::uint64_t factor;
};

bool is_one_of(std::string_view word, std::string_view spellings) {
  return std::ranges::any_of(split(spellings, '|'),
                             [&](std::string_view spelling) { return iequals(word, spelling); });
}

std::optional<std::uint64_t> parse_scaled(std::string_view text,
                                          std::initializer_list<Suffix> units) {
  text = trim(text);
  std::uint64_t number = 0;
  const auto [rest, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (problem != std::errc{}) return {};
  const std::string_view suffix = trim(text.substr(rest - text.data()));
  if (suffix.empty()) return number;
  for (const Suffix& unit : units) {
    if (is_one_of(suffix, unit.spellings) && number <= UINT64_MAX / unit.factor) {
      return number * unit.factor;
    }
  }
  return {};
}

}  // namespace

std::optional<std::uint64_t> parse_count(std::string_view text) { return parse_scaled(text, {}); }

std::optional<std::uint64_t> parse_size(std::string_view text) {
  return parse_scaled(text, {{"b|bytes", 1},
                             {"k|kb|ki|kib", 1 << 10},
                             {"m|mb|mi|mib", 1 << 20},
                             {"g|gb|gi|gib", 1 << 30}});
}

std::optional<std::uint64_t> parse_seconds(std::string_view text) {
  return parse_scaled(text, {{"s|sec|second|seconds", 1}, {"m|min|minute|minutes", 60}});
}

std::optional<std::uint64_t> parse_milliseconds(std::string_view text) {
  return parse_scaled(text,
                      {{"ms|msec|millisecond|milliseconds", 1}, {"s|sec|second|seconds", 1000}});
}

std::optional<bool> parse_switch(std::string_view text) {
  if (is_one_of(trim(text), "1|y|yes|on|true")) return true;
  if (is_one_of(trim(text), "0|n|no|off|false")) return false;
  return {};
}

std::string format_size(std::uint64_t bytes) {
  const char* suffix = "";
  for (const char* larger : {"K", "M", "G"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    suffix = larger;
  }
  return std::to_string(bytes) + suffix;
}

}  // namespace weft
