// Decides, from Weft's events alone, which ranks held up their peers.
#pragma once

#include <vector>

#include "tool/trace/breakdown.h"

namespace weft::tool::trace {

// When three of the causes in `Cause` applied to one path, on the common clock.
struct PathTimes {
  std::vector<Interval> wire, late_receiver, late_sender;
};

// Sets `late_sender` or `late_receiver` on each path in which waiting for that rank accounts for
// over half of the time, unless the rank only passed a delay on. `times` has one entry for each
// path.
void mark_late_peers(std::vector<Path>& paths, const std::vector<PathTimes>& times,
                     const std::vector<Process>& processes);

}  // namespace weft::tool::trace
