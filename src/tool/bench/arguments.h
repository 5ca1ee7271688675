// The flags of `weft bench` as typed, and what they mean together.
#pragma once

#include <optional>
#include <string>

#include "tool/bench/options.h"

namespace weft::bench {

// Values stay text, so that each error can quote what was typed and say what is allowed.
struct Arguments {
  using Flag = std::optional<std::string>;

  std::string mode;
  Flag min_bytes, max_bytes, factor, iterations, warmup, soak;
  Flag depth, connections, idle, group;
  Flag plugin, abi, device, memory;
  Flag ranks, root, timeout, arrivals;
  bool bare_libfabric = false;
  bool json = false;
};

// Fills in the mode's defaults. Throws UsageError.
Options interpret(const Arguments& arguments);

}  // namespace weft::bench
