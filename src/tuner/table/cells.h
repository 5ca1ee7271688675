// One line of CSV, as editors and spreadsheets save it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weft::tuner {

// Splits at commas, semicolons or tabs. Quotes, padding, a comment and empty cells at the end are
// dropped, so a line that says nothing has no cells.
std::vector<std::string> cells_of(std::string_view line);

}  // namespace weft::tuner
