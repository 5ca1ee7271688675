// Pads the cells of a table to their columns.
#include "tool/output/table.h"

#include <algorithm>
#include <cassert>

#include "common/format.h"

namespace weft::tool::output {

std::string table_line(std::span<const Column> columns, const Cells& cells) {
  assert(cells.size() <= columns.size());
  std::string line;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const Column& column = columns[i];
    line.append(column.gap, ' ');
    line += column.left_aligned ? formatted("{:<{}}", cells[i], column.width)
                                : formatted("{:>{}}", cells[i], column.width);
  }
  line.erase(line.find_last_not_of(' ') + 1);
  return line;
}

std::vector<std::string> fitted_table(const std::vector<Cells>& rows, std::size_t name_columns) {
  std::vector<Column> columns;
  for (const Cells& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (i == columns.size())
        columns.push_back({.gap = i == 0 ? 0U : 2U, .left_aligned = i < name_columns});
      columns[i].width = std::max(columns[i].width, row[i].size());
    }
  }
  std::vector<std::string> lines;
  lines.reserve(rows.size());
  for (const Cells& row : rows) lines.push_back(table_line(columns, row));
  return lines;
}

}  // namespace weft::tool::output
