// Parses one line of CSV, as editors and spreadsheets save it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weft::tuner {

// Splits a line at commas, semicolons or tabs. Quotes, padding, a comment and trailing empty cells
// are dropped, so a blank line or a comment has no cells.
std::vector<std::string> cells_of(std::string_view line);

}  // namespace weft::tuner
