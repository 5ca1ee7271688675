// Helpers for text that people type, such as the values of environment variables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

std::string_view trim(std::string_view text);

// Splits `text` at each separator and trims each piece. Empty pieces are kept.
std::vector<std::string_view> split(std::string_view text, char separator);

bool iequals(std::string_view a, std::string_view b);

// Returns the Levenshtein distance between two strings, ignoring case.
std::size_t edit_distance(std::string_view a, std::string_view b);

// Returns the FNV-1a hash of `bytes`, which unlike std::hash is the same in every build. Any change
// to one byte alters it.
std::uint32_t stable_hash(std::string_view bytes);

std::string lower_case(std::string_view text);

// Replaces each character that could break a log line or a terminal with a question mark.
std::string printable(std::string_view text);

// Returns the trimmed value of an environment variable, or an empty string if it is unset.
std::string environment(const char* name);
// Returns the trimmed value of an environment variable without surrounding quotes. Tools such as
// `docker --env-file` leave those quotes in the value.
std::string setting_text(const char* name);

// Returns the names of the environment variables that start with `prefix`, ignoring case.
std::vector<std::string> variables_starting(std::string_view prefix);

}  // namespace weft
