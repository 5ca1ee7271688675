// Combines what the two ends recorded of one transfer, once align_clocks() has run.
#pragma once

#include <vector>

#include "tool/trace/recording.h"

namespace weft::tool::trace {

// Returns the stripes or the eager packet of `transfer`, each lasting for as long as either end saw
// it in flight. The sender's view alone is not enough, because over TCP a send can complete long
// before it arrives.
std::vector<Part> flights_of(const Transfer& transfer);

// Returns the interval in which NCCL was trying to start the send but the receive had not been
// posted. If no report holds the receive, the interval lasts until the send's first stripe or eager
// packet was posted, because the wait for the grant is all that the sender can see.
Interval wait_for_receiver(const Transfer& transfer);

}  // namespace weft::tool::trace
