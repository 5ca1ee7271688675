// Text as people type it into settings.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

std::string_view trim(std::string_view text);

// Trimmed pieces, empty ones included.
std::vector<std::string_view> split(std::string_view text, char separator);

bool iequals(std::string_view a, std::string_view b);

// Edits that turn one into the other, ignoring case.
std::size_t edit_distance(std::string_view a, std::string_view b);

// Replaces what could break a log line or a terminal.
std::string printable(std::string_view text);

// The trimmed value of a variable; empty if it is unset.
std::string environment(const char* name);
// The same without quotes, which environment files keep under `docker --env-file` and the like.
std::string setting_text(const char* name);

// The names, in any case.
std::vector<std::string> variables_starting(std::string_view prefix);

}  // namespace weft
