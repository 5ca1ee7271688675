// `weft doctor`, on one node or as one rank of many.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace weft::tool::doctor {

struct Options {
  std::optional<std::string> root;
  std::uint64_t timeout_seconds = 5;  // For one transfer.
  bool local = false, no_gpu = false, strict = false, json = false;
};

// Whether all is well, on every node. Throws bench::UsageError, or std::runtime_error.
bool run(const Options& options);

}  // namespace weft::tool::doctor
