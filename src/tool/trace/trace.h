// The forms in which `weft trace` prints a breakdown.
#pragma once

#include <string>

#include "tool/trace/breakdown.h"

namespace weft::tool::trace {

// Each list in the text stops after `top` entries, and then says how many were left out.
std::string to_text(const Breakdown& breakdown, std::size_t top);
std::string to_json(const Breakdown& breakdown);

}  // namespace weft::tool::trace
