// Writes the shell script that measures NCCL's own choice and each forced choice with nccl-tests.
#include <algorithm>

#include "common/error.h"
#include "common/format.h"
#include "common/quantity.h"
#include "tool/tune/runs.h"

namespace weft::tool::tune {
namespace {

// The script's template. It puts `env` after the launcher, so that no launcher has to be told to
// pass the variables on to the ranks.
constexpr const char* kScript = R"(#!/bin/sh
# {runs} runs of nccl-tests, for weft tune. Run it on the nodes and with the variables of your job:
#   sh sweep.sh > sweep.log && weft tune table sweep.log -o table.csv
# A choice that these machines do not offer fails, and is left out of the table.
trap 'exit 130' INT

# The first run logs how NCCL counts the nodes.
debug='NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT'

# run PROGRAM [VARIABLE=VALUE]...
run() {{
  program=$1
  shift
  echo "round $round of {repeats}: $program $*" >&2
  printf '\n%s\n' "{announcement} $program $*"
  timeout --foreground -k 30 {timeout} {launcher}env NCCL_TUNER_PLUGIN=none $debug "$@" \
    {folder}"$program" -b {min} -e {max} -f 2 -g {gpus} -c 1 </dev/null
}}

# If NCCL's own choice fails from the start, so would the rest.
baseline() {{
  if ! run "$1" && [ "$round" = 1 ]; then
    echo "$1 failed with NCCL's own choice: see the log, and check --launcher and --tests" >&2
    exit 1
  fi
  debug=NCCL_DEBUG=WARN
}}

# Taking turns spreads slow spells over all the choices.
for round in $(seq {repeats}); do
{round}done
exit 0
)";

std::string_view program_of(Collective collective) {
  constexpr std::array kPrograms{"broadcast_perf", "reduce_perf", "all_gather_perf",
                                 "reduce_scatter_perf", "all_reduce_perf"};
  return kPrograms[static_cast<std::size_t>(collective)];
}

std::string quoted_folder(std::string_view folder) {
  if (folder.empty()) return {};
  std::string text = "'";
  for (const char c : folder) text += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return text + (folder.ends_with('/') ? "'" : "/'");
}

bool is_listed(const auto& values, auto value) { return std::ranges::count(values, value) > 0; }

std::vector<std::string> lines_for(Collective collective, const SweepArguments& arguments) {
  std::vector<std::string> lines{formatted("  baseline {}\n", program_of(collective))};
  for (const auto [algorithm, protocol] : tuner::choices_for(collective)) {
    if (!is_listed(arguments.algorithms, algorithm) || !is_listed(arguments.protocols, protocol))
      continue;
    lines.push_back(formatted("  run {} NCCL_ALGO={} NCCL_PROTO={}\n", program_of(collective),
                              tuner::nccl_name_of(algorithm), tuner::name_of(protocol)));
  }
  if (lines.size() > 1) return lines;
  throw SetupError(
      Blame::usage,
      formatted("{} has none of those algorithms and protocols", tuner::name_of(collective)),
      "add ring to --algorithms, or leave it out of --collectives");
}

}  // namespace

std::string sweep(const SweepArguments& arguments) {
  if (arguments.min_bytes > arguments.max_bytes) {
    throw SetupError(Blame::usage,
                     formatted("-b {} is above -e {}", format_size(arguments.min_bytes),
                               format_size(arguments.max_bytes)),
                     "lower -b or raise -e");
  }
  if (arguments.launcher.empty() && arguments.gpus == 1) {
    throw SetupError(Blame::usage, "the sweep would have one rank, and NCCL nothing to choose",
                     "give --launcher, such as 'mpirun -n 16 -N 8', or -g for several GPUs here");
  }
  std::vector<std::string> round;
  for (const Collective collective : arguments.collectives) {
    std::ranges::move(lines_for(collective, arguments), std::back_inserter(round));
  }
  return formatted(kScript, fmt::arg("runs", round.size() * arguments.repeats),
                   fmt::arg("repeats", arguments.repeats), fmt::arg("announcement", kAnnouncement),
                   fmt::arg("timeout", arguments.timeout_seconds),
                   fmt::arg("launcher", arguments.launcher.empty() ? "" : arguments.launcher + ' '),
                   fmt::arg("folder", quoted_folder(arguments.tests)),
                   fmt::arg("min", format_size(arguments.min_bytes)),
                   fmt::arg("max", format_size(arguments.max_bytes)),
                   fmt::arg("gpus", arguments.gpus), fmt::arg("round", joined(round, "")));
}

}  // namespace weft::tool::tune
