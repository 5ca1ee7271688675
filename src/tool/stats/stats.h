// The forms in which `weft stats` and `weft top` print the processes' snapshots.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tool/stats/reader.h"

namespace weft::tool::stats {

using Processes = std::span<const Process>;

const char* name_of(stats::Work work);
const char* name_of(stats::Awaited awaited);
// Returns the words that follow "waits for" in the line of a pending operation.
const char* explain(stats::Awaited awaited);

std::string to_text(Processes processes);
// Returns one screen of `weft top`: the rates since `before` of the rails and of the busiest peers,
// and the operations that have stalled.
std::string to_rates(Processes processes, Processes before);
std::string to_json(Processes processes);
std::string to_prometheus(Processes processes);

}  // namespace weft::tool::stats
