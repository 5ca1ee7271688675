// The drawings of the page that --html writes, as HTML with inline SVG.
#pragma once

#include <string>
#include <string_view>

#include "tool/trace/analysis.h"

namespace weft::tool::trace {

// Returns `text` as printable ASCII that is safe in an element or in a quoted attribute.
std::string escaped(std::string_view text);

// Returns a grid of senders and receivers, in which each pair is coloured by its rate on the wire.
std::string heat_map(const Analysis& analysis);
// Returns a table with a bar for each rail, for the `top` pairs of ranks that have the slowest.
std::string rail_bars(const Analysis& analysis, std::size_t top);
std::string timeline_drawing(const Analysis& analysis);

}  // namespace weft::tool::trace
