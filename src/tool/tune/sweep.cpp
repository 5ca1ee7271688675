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
# At most {runs} runs of nccl-tests, for weft tune. Run it on the nodes and with the variables of your job:
#   sh sweep.sh > sweep.log && weft tune table sweep.log -o table.csv
# A choice that these machines do not offer fails in the first round, and is not tried again.
trap 'exit 130' INT

# The first run logs how NCCL counts the nodes.
debug='NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT'

# run PROGRAM LARGEST-SIZE [VARIABLE=VALUE]...
# OFI_NCCL_TUNER_TYPE stops the tuner of aws-ofi-nccl, which NCCL before 2.28 loads despite `none`.
run() {{
  program=$1 largest=$2
  shift 2
  echo "round $round of {repeats}: $program $*" >&2
  printf '\n%s\n' "{announcement} $program NCCL_TUNER_PLUGIN=none NCCL_ALGO= $*"
  timeout --foreground -k 30 {timeout} {launcher}env -u NCCL_ALGO NCCL_TUNER_PLUGIN=none \
    OFI_NCCL_TUNER_TYPE=Internal $debug "$@" \
    {folder}"$program" -b {min} -e "$largest" -f 2 -g {gpus} -c 1 </dev/null
}}

# If NCCL's own choice fails from the start, so would the rest.
baseline() {{
  if ! run "$@" && [ "$round" = 1 ]; then
    echo "$1 failed with NCCL's own choice: see the log, and check --launcher and --tests" >&2
    exit 1
  fi
  debug=NCCL_DEBUG=WARN
}}

failed=
forced() {{
  case $failed in *"[$*]"*) return ;; esac
  run "$@" || [ "$round" != 1 ] || failed="${{failed}}[$*]"
}}

# Taking turns spreads slow spells over all the choices.
for round in $(seq {repeats}); do
{round}done
exit 0
)";

std::string_view program_of(Collective collective) {
  constexpr std::array kProgramOf{"broadcast_perf", "reduce_perf", "all_gather_perf",
                                  "reduce_scatter_perf", "all_reduce_perf"};
  return kProgramOf[static_cast<std::size_t>(collective)];
}

std::string quoted_folder(std::string_view folder) {
  if (folder.empty()) return {};
  std::string text = "'";
  for (const char c : folder) text += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return text + (folder.ends_with('/') ? "'" : "/'");
}

bool is_listed(const auto& values, auto value) { return std::ranges::count(values, value) > 0; }

// Returns the algorithms to try. A job with a launcher is taken to have several nodes, between
// which NVLS needs switches that reduce. NVLS trees and PAT run only between nodes.
std::vector<Algorithm> algorithms_for(const SweepArguments& arguments) {
  using enum Algorithm;
  if (!arguments.algorithms.empty()) return arguments.algorithms;
  if (arguments.launcher.empty()) return {ring, tree, nvls};
  return {ring, tree, nvls_tree, pat};
}

// Returns the largest size at which to try `protocol`. Half of the bytes that LL sends are flags,
// so it cannot win where bandwidth decides, and its runs there are the longest of all. A user who
// names no other protocol gets every size.
std::uint64_t largest_for(Protocol protocol, const SweepArguments& arguments) {
  constexpr std::uint64_t kLargestForLl = 64 << 20;
  const bool limited = protocol == Protocol::ll && arguments.protocols.size() > 1;
  return limited ? std::min(arguments.max_bytes, kLargestForLl) : arguments.max_bytes;
}

std::vector<std::string> lines_for(Collective collective, const SweepArguments& arguments) {
  const std::string_view program = program_of(collective);
  std::vector<std::string> lines{
      formatted("  baseline {} {}\n", program, format_size(arguments.max_bytes))};
  for (const auto [algorithm, protocol] : tuner::choices_for(collective)) {
    const std::uint64_t largest = largest_for(protocol, arguments);
    if (!is_listed(algorithms_for(arguments), algorithm) ||
        !is_listed(arguments.protocols, protocol) || largest < arguments.min_bytes)
      continue;
    lines.push_back(formatted("  forced {} {} NCCL_ALGO={} NCCL_PROTO={}\n", program,
                              format_size(largest), tuner::nccl_name_of(algorithm),
                              tuner::name_of(protocol)));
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
                   fmt::arg("gpus", arguments.gpus), fmt::arg("round", joined(round, "")));
}

}  // namespace weft::tool::tune
