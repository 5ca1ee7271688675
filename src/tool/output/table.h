// Lays out the tables that the subcommands of `weft` print.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace weft::tool::output {

using Cells = std::vector<std::string>;

struct Column {
  // The width to which a cell is padded. A longer cell is not cut, and pushes later cells right.
  std::size_t width = 0;
  // The number of spaces between this column and the previous one, or the start of the line.
  std::size_t gap = 1;
  bool left_aligned = false;
};

// Returns one line of a table, with no trailing spaces and no newline. There may be fewer cells
// than columns.
std::string table_line(std::span<const Column> columns, const Cells& cells);

// Returns the lines of a table whose columns are two spaces apart and as wide as their longest
// cells. The first `name_columns` columns are aligned left, and the others, which hold numbers,
// right.
std::vector<std::string> fitted_table(const std::vector<Cells>& rows, std::size_t name_columns);

}  // namespace weft::tool::output
