// The forms in which `weft trace` gives an analysis.
#pragma once

#include <string>
#include <vector>

#include "tool/trace/analysis.h"

namespace weft::tool::trace {

// Returns the analysis for a person to read. Only the first `top` findings, collectives and pairs
// of ranks are shown, and the text says how many more there are.
std::string to_text(const Analysis& analysis, std::size_t top);
std::string to_json(const Analysis& analysis);
// Returns a page that needs no other file and has no script. `reports` are the names of the files
// that were analysed.
std::string to_html(const Analysis& analysis, const std::vector<std::string>& reports,
                    std::size_t top);

}  // namespace weft::tool::trace
