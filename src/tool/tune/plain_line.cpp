// Strips colour codes and the like from a line of a log.
#include "tool/tune/plain_line.h"

#include <algorithm>

namespace weft::tool::tune {
namespace {

// Returns the length of the terminal's control sequence with which `text` starts, or 0. Python and
// JSON spell out its first character.
std::size_t control_sequence_at(std::string_view text) {
  for (const std::string_view start : {"\x1b[", "\\x1b[", "\\u001b[", "\\033[", "\\e["}) {
    if (text.starts_with(start))
      return std::min(text.find_first_not_of("0123456789;?", start.size()), text.size() - 1) + 1;
  }
  return 0;
}

}  // namespace

std::string_view plain_line(std::string_view line, std::string& buffer) {
  const bool is_markdown = line.starts_with('|');
  const auto has = [&](char c) { return line.find(c) != std::string_view::npos; };
  if (!is_markdown && !has('\x1b') && !has('\\') && !has('\xC2')) return line;
  buffer.clear();
  while (!line.empty()) {
    std::size_t taken = control_sequence_at(line);
    if (taken == 0) {
      const bool is_wide_space = line.starts_with("\xC2\xA0") || line.starts_with("\\n");
      buffer += is_wide_space || (is_markdown && line.front() == '|') ? ' ' : line.front();
      taken = is_wide_space ? 2 : 1;
    }
    line.remove_prefix(taken);
  }
  return buffer;
}

}  // namespace weft::tool::tune
