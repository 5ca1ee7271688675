// Runs of nccl-tests, read from their logs.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tool/tune/tune.h"
#include "tool/tune/variables.h"

namespace weft::tool::tune {

inline constexpr std::size_t kMaxLogBytes = 1 << 30;
inline constexpr std::size_t kMaxJsonBytes = 64 << 20;
inline constexpr std::size_t kMaxRuns = 10'000;

// The script from `weft tune sweep` prints this marker before each run, followed by the program and
// the variables that the script sets.
inline constexpr std::string_view kAnnouncement = "# weft tune:";

// What a log says of one run.
struct Record {
  // `place` says where in the logs the run is, for messages. `program` is a name such as
  // all_reduce_perf, or empty if the log does not give one.
  std::string place, program;
  Variables variables;
  // The line of NCCL's log that shows a tuner in use, or empty if there is none.
  std::string tuner_line;
  bool has_nccl_log = false;
  bool announced = false;  // True if the kAnnouncement marker comes before the run.
  // True if the script from `weft tune sweep` started the run without setting NCCL_ALGO or
  // NCCL_PROTO. If the log then shows a value of NCCL_PROTO, it comes from the site's
  // configuration, which real jobs get too, so the run still counts as NCCL's own choice.
  bool announced_default = false;
  int ranks = 0, hosts = 0;
  // NCCL's own count of nodes, or 0 if NCCL's log does not give it. NCCL counts an NVLink domain as
  // one node, however many hosts the domain has.
  int nodes = 0;
  // The number of operations in each NCCL group, which nccl-tests' -m sets.
  int grouped = 1;
  bool graphs = false, cpu_times = false;
  // Each data type and operator that the run measured, such as "float sum".
  std::set<std::string> operands;
  // The times at each size in bytes. nccl-tests prints the size of the larger of a rank's two
  // buffers, which is also the size that NCCL gives to a tuner.
  std::map<std::uint64_t, std::vector<double>> microseconds;
  bool finished = false, wrong = false;
  // True if the log has the run's table without nccl-tests' heading, as when it was pasted.
  bool pasted = false;
  // What is wrong with the log's text for this run, or empty if it could be read.
  std::string damage;

  void add_time(std::uint64_t bytes, double time) {
    if (bytes > 0) microseconds[bytes].push_back(time);
  }
};

// Both parsers stop early once they have more than kMaxRuns records, which the caller refuses.
std::vector<Record> parse_text_log(std::string_view text, const std::string& path);
std::vector<Record> parse_json_log(std::string_view text, const std::string& path);

// One run of nccl-tests, made from a Record by working out which collective it measured, and with
// which algorithm and protocol.
struct Run {
  std::string place;
  std::optional<Collective> collective;
  // The algorithm and protocol that the run was forced to use. Empty if NCCL chose them.
  std::optional<Choice> forced;
  int nodes = 0, ranks = 0;
  // The data type, the operator and any use of CUDA graphs. The times of two runs can be compared
  // only if these are the same.
  std::string conditions;
  // The time at each size in bytes, as the mean of the in-place and out-of-place results.
  std::map<std::uint64_t, double> microseconds;
  bool wrong = false;
  // Why the run cannot be used, or empty if it can.
  std::string left_out;
};

// Reads every run in the logs. Throws SetupError for a file that is not a log. A run that cannot be
// used is still returned, with `left_out` set.
std::vector<Run> read_runs(const LogArguments& arguments);

}  // namespace weft::tool::tune
