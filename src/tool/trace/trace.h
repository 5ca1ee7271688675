// `weft trace`: what it prints of a breakdown.
#pragma once

#include <string>

#include "tool/trace/breakdown.h"

namespace weft::tool::trace {

// Each list stops after `top` entries, and says so.
std::string to_text(const Breakdown& breakdown, std::size_t top);
std::string to_json(const Breakdown& breakdown);

}  // namespace weft::tool::trace
