// `weft bench`, once its command line is parsed.
#pragma once

#include "tool/bench/options.h"

namespace weft::bench {

// Returns true if every rank finished and no value was wrong. If the options cannot be run, it
// throws UsageError before any rank starts.
bool run(Options options);

}  // namespace weft::bench
