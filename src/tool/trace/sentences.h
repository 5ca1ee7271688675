// The conclusions of an analysis in words, which the text, the JSON and the page all use.
#pragma once

#include <string>
#include <vector>

#include "tool/trace/analysis.h"

namespace weft::tool::trace {

using Lines = std::vector<std::string>;

// Returns what stands out in the whole recording. There is always at least one line.
Lines findings(const Analysis& analysis);
// Returns what the reports do not show, and how that limits the findings.
Lines caveats(const Analysis& analysis);

// Returns a line such as "ncclAllReduce of 4.00 MiB at 1.200000 s took 9.00 ms (usually 3.00 ms)".
std::string heading(const Collective& collective);
// Returns why `collective` was slow, or that no cause was found. Empty if it was not slow.
Lines verdict(const Collective& collective, const Analysis& analysis);

std::string sentence(const SlowNode& slow);
std::string sentence(const SlowRoute& slow);
// `collectives` is the number of collectives in the recording if `late` is a total over them, and 0
// if it is about one collective.
std::string sentence(const LateStart& late, const Analysis& analysis, std::size_t collectives);

}  // namespace weft::tool::trace
