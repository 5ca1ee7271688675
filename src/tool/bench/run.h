// `weft bench`, once its command line is parsed.
#pragma once

#include "tool/bench/options.h"

namespace weft::bench {

// True if every rank finished and no value was wrong. Throws UsageError before starting any.
bool run(Options options);

}  // namespace weft::bench
