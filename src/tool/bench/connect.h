// Measures what opening many connections between two ranks costs.
#pragma once

#include "tool/bench/job.h"
#include "tool/bench/net.h"

namespace weft::bench {

void measure_connect(Job& job, const Net& net);

}  // namespace weft::bench
