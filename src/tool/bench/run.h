// The entry point of `weft bench`, which is called once the command line has been parsed.
#pragma once

#include "tool/bench/options.h"

namespace weft::bench {

// Runs the benchmark, and returns true if every rank finished and no value was wrong. If the
// options cannot be run, it throws UsageError before any rank starts.
bool run(Options options);

}  // namespace weft::bench
