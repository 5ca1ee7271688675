// Lines of text that can be printed or drawn on a screen, each with one emphasis.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::tool::output {

// A later value is more urgent.
enum class Emphasis : std::uint8_t { none, heading, warning, failure };

struct Line {
  std::string text;
  Emphasis emphasis = Emphasis::none;
};

// The room that there is for lines. By default it has no limit, as a file has none.
struct Area {
  std::size_t columns = SIZE_MAX, rows = SIZE_MAX;
};

// Joins the lines for standard output. Warnings and failures are coloured if that is a terminal.
std::string to_plain_text(const std::vector<Line>& lines);

// Appends `line`, broken at spaces into lines of at most `width` characters. A longer word stays
// whole.
void add_wrapped(std::vector<Line>& lines, const Line& line, std::size_t width);

// Replaces the middle of `text` with two dots if it is longer than `width`. Both ends are kept,
// because names of hosts and jobs may differ at either.
std::string shortened(std::string_view text, std::size_t width);

}  // namespace weft::tool::output
