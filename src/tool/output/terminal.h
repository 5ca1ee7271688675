// What the command shows only on a terminal.
#pragma once

#include <string>
#include <string_view>

namespace weft::tool::output {

enum class Colour { red = 31, green = 32, yellow = 33 };

// For standard output. NO_COLOR turns it off.
std::string coloured(std::string_view text, Colour colour);
std::string_view fresh_screen();

// A line on standard error that the next replaces. An empty one clears it.
void show_progress(std::string_view text = {});

}  // namespace weft::tool::output
