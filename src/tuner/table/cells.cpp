// Splits a line of CSV, after guessing its separator.
#include "tuner/table/cells.h"

#include <algorithm>

#include "common/text.h"

namespace weft::tuner {
namespace {

// Returns whichever of comma, semicolon and tab occurs most often in the line. A comma's presence
// alone proves nothing, because commas may also group digits. Tabs are taken as padding if the line
// has the seven commas that the shortest rule needs.
char separator_of(std::string_view line) {
  return std::ranges::max({',', ';', '\t'}, {}, [&](char c) {
    return c == '\t' && std::ranges::count(line, ',') >= 7 ? 0 : std::ranges::count(line, c);
  });
}

std::string tidied(std::string cell) {
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  for (std::size_t at = 0; (at = cell.find(kNoBreakSpace, at)) != std::string::npos;) {
    cell.replace(at, kNoBreakSpace.size(), "  ");
  }
  return std::string(trim(cell));
}

}  // namespace

std::vector<std::string> cells_of(std::string_view line) {
  const char separator = separator_of(line.substr(0, line.find('#')));
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (const char c : line) {
    // A # outside quotes starts a comment. So does a quoted # at the start of the line, because a
    // spreadsheet puts quotes around a comment that has commas in it.
    if (c == '#' && (!quoted || (cells.size() == 1 && trim(cells[0]).empty()))) break;
    if (c == '"') {
      quoted = !quoted;
    } else if (c == separator && !quoted) {
      cells.emplace_back();
    } else {
      cells.back() += c;
    }
  }
  for (std::string& cell : cells) cell = tidied(std::move(cell));
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

}  // namespace weft::tuner
