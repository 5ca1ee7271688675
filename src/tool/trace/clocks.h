// Puts the two ends of each connection on one clock, so that their events can be compared.
#pragma once

#include "tool/trace/recording.h"

namespace weft::tool::trace {

// Moves each receiver's times onto its sender's clock. The hosts need not agree on the time: a
// stripe leaves after its receive is posted and arrives after it has left, which bounds the offset
// between the clocks. Within those bounds, the median stripe is assumed to arrive at the moment
// that it completes at the sender.
void align_clocks(Recording& recording);

}  // namespace weft::tool::trace
