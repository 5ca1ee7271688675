// The flags of `weft bench` as the user typed them, and their translation into Options.
#pragma once

#include <optional>
#include <string>

#include "tool/bench/options.h"

namespace weft::bench {

// The values are kept as text, so that each error can quote what was typed and say what is allowed.
struct Arguments {
  using Flag = std::optional<std::string>;

  std::string mode;
  Flag min_bytes, max_bytes, factor, iterations, warmup, soak;
  Flag depth, connections, idle, group;
  Flag plugin, abi, device, memory;
  Flag ranks, root, run_id, timeout, arrivals;
  bool bare_libfabric = false;
  bool json = false;
};

// Checks the flags, and fills in the mode's defaults for those that were not given. Throws
// UsageError for a bad value or for flags that conflict.
Options interpret(const Arguments& arguments);

}  // namespace weft::bench
