// `weft stats` and `weft top`.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tool/stats/reader.h"

namespace weft::tool::stats {

using Processes = std::span<const Process>;

const char* name_of(stats::Work work);
const char* name_of(stats::Awaited awaited);
const char* explain(stats::Awaited awaited);

std::string to_text(Processes processes);
// Rates since `before`, for the rails and the busiest peers, and what has stalled.
std::string to_rates(Processes processes, Processes before);
std::string to_json(Processes processes);
std::string to_prometheus(Processes processes);

}  // namespace weft::tool::stats
