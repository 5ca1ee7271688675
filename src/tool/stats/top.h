// Lays out one screen of `weft top`.
#pragma once

#include <vector>

#include "tool/output/line.h"
#include "tool/stats/report.h"

namespace weft::tool::stats {

// Returns the troubles in `now`, and then tables of the processes, rails and busiest peers with
// their rates since `before`. The list of troubles is cut so that the table of processes fits into
// `area`, and tables lose their least useful columns until they fit its width. The tables of rails
// and peers may go on below `area`.
std::vector<output::Line> top_lines(const Report& now, const Report& before, output::Area area);

}  // namespace weft::tool::stats
