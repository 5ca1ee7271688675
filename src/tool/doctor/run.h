// `weft doctor`, which runs on one node or as one rank of a launcher's job.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace weft::tool::doctor {

struct Options {
  std::optional<std::string> root, run_id;
  // The time allowed for each test transfer.
  std::uint64_t timeout_seconds = 5;
  bool local = false, no_gpu = false, strict = false, json = false;
};

// Prints the findings on rank 0. Returns true if no node has a failure, nor a warning under
// --strict. Throws bench::UsageError for a bad launch, and std::runtime_error if a rank is lost.
bool run(const Options& options);

}  // namespace weft::tool::doctor
