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

}  // namespace weft
