// Joins, wraps and shortens lines of text.
#include "tool/output/line.h"

#include "common/format.h"
#include "common/text.h"
#include "tool/output/terminal.h"

namespace weft::tool::output {

std::string to_plain_text(const std::vector<Line>& lines) {
  std::string text;
  for (const Line& line : lines) {
    text += line.emphasis == Emphasis::failure   ? coloured(line.text, Colour::red)
            : line.emphasis == Emphasis::warning ? coloured(line.text, Colour::yellow)
                                                 : line.text;
    text += '\n';
  }
  return text;
}

void add_wrapped(std::vector<Line>& lines, const Line& line, std::size_t width) {
  lines.push_back({"", line.emphasis});
  for (const std::string_view word : split(line.text, ' ')) {
    std::string& last = lines.back().text;
    if (last.empty()) {
      last = word;
    } else if (last.size() + 1 + word.size() <= width) {
      last.append(" ").append(word);
    } else {
      lines.push_back({formatted("  {}", word), line.emphasis});
    }
  }
}

std::string shortened(std::string_view text, std::size_t width) {
  if (text.size() <= width) return std::string(text);
  const std::size_t kept = width < 2 ? 0 : width - 2, head = kept / 3;
  return formatted("{}..{}", text.substr(0, head), text.substr(text.size() - (kept - head)));
}

}  // namespace weft::tool::output
