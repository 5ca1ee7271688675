// The forms in which `weft trace` prints a breakdown.
#pragma once

#include <string>

#include "tool/trace/breakdown.h"

namespace weft::tool::trace {

// Returns the breakdown for a person to read. Only the first `top` findings and the first `top`
// pairs of ranks are shown, and the text says how many more there are.
std::string to_text(const Breakdown& breakdown, std::size_t top);
std::string to_json(const Breakdown& breakdown);

}  // namespace weft::tool::trace
