#pragma once

#include "tool/trace/recording.h"

namespace weft::tool::trace {

// Moves each receiver's times onto its sender's clock. Hosts need not agree on the time: a stripe
// leaves after its receive is posted and arrives after it has left, which bounds the difference.
// Within those bounds, the typical stripe is taken to arrive as it completes.
void align_clocks(Recording& recording);

}  // namespace weft::tool::trace
