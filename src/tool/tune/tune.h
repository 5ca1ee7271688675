// The subcommands of `weft tune`, which script runs of nccl-tests and turn their logs into a table
// for the tuner. Each function returns what its subcommand prints, or throws SetupError.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tuner/table/choice.h"

namespace weft::tool::tune {

using tuner::Algorithm;
using tuner::Choice;
using tuner::Collective;
using tuner::Protocol;

// The fewest runs of a choice that can be compared, because fewer say too little about the noise.
inline constexpr std::uint64_t kMinRepeats = 3;

struct SweepArguments {
  std::string launcher, tests;
  std::vector<Collective> collectives{Collective::all_reduce, Collective::all_gather,
                                      Collective::reduce_scatter};
  // If this is empty, the sweep tries the algorithms that are plausible for the job.
  std::vector<Algorithm> algorithms;
  std::vector<Protocol> protocols{Protocol::ll, Protocol::ll128, Protocol::simple};
  std::uint64_t min_bytes = 1 << 10, max_bytes = 1 << 30;
  std::uint64_t gpus = 1, repeats = 7, timeout_seconds = 600;
};

struct LogArguments {
  std::vector<std::string> paths;
  // The collective to assume for runs whose logs do not name their program.
  std::optional<Collective> collective;
  // The size of job to assume for runs whose logs do not list their ranks, or 0 if none is given.
  std::uint64_t ranks = 0, nodes = 0;
};

struct TableArguments {
  LogArguments logs;
  std::optional<std::string> output;
  bool force = false;
  std::uint64_t min_gain_percent = 3;
};

std::string sweep(const SweepArguments& arguments);
std::string list_runs(const LogArguments& arguments);
std::string make_table(const TableArguments& arguments);
std::string check_table(const std::string& path);
std::string default_table(const std::string& instance_type);

}  // namespace weft::tool::tune
