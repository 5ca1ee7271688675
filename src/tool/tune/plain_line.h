// Removes from a line of a log what terminals, programs and web pages add to its text.
#pragma once

#include <string>
#include <string_view>

namespace weft::tool::tune {

// Returns `line` without colour codes, and with a space for each no-break space, each escaped line
// end and each bar of a Markdown table. The result is in `buffer` if it differs from `line`.
std::string_view plain_line(std::string_view line, std::string& buffer);

}  // namespace weft::tool::tune
