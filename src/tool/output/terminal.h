// Colour and the progress line, which the weft command uses only on a terminal.
#pragma once

#include <string>
#include <string_view>

namespace weft::tool::output {

// Returns whether the file descriptor is a terminal that understands escapes.
bool takes_escapes(int descriptor);

enum class Colour { red = 31, green = 32, yellow = 33 };

// Returns `text` in `colour` if standard output is a terminal and NO_COLOR is not set, and
// otherwise returns `text` unchanged.
std::string coloured(std::string_view text, Colour colour);

// Shows `text` on standard error, if that is a terminal, in place of the previous progress line.
// Empty text clears the line, which must be done before anything else is printed.
void show_progress(std::string_view text = {});

}  // namespace weft::tool::output
