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

namespace weft::tool::tune {

inline constexpr std::size_t kMaxLogBytes = 1 << 30;
inline constexpr std::size_t kMaxJsonBytes = 64 << 20;
inline constexpr std::size_t kMaxRuns = 10'000;

// The sweep prints this before each run, and then the program and the variables that it sets.
inline constexpr std::string_view kAnnouncement = "# weft tune:";

// Those that steer NCCL's choice. Empty is unset.
struct Variables {
  std::string algorithms, protocols, tuner;

  // Ignores other names.
  void set(std::string_view name, std::string_view value);
  void assign(std::string_view name_equals_value);
};

// What a log says of one run.
struct Record {
  std::string place, program;
  Variables variables;
  // Announced with no variables. Any that NCCL then reports are the site's, which jobs get too.
  bool announced_default = false;
  int ranks = 0, hosts = 0;
  int nodes = 0;  // Only if NCCL said. To it an NVLink domain is one node, however many hosts.
  int grouped = 1;
  bool graphs = false, cpu_times = false;
  std::set<std::string> operands;  // Such as "float sum".
  // The size column is the larger of a rank's two buffers, as is the size that a tuner is given.
  std::map<std::uint64_t, std::vector<double>> microseconds;
  bool finished = false, wrong = false;
  std::string damage;

  void add_time(std::uint64_t bytes, double time) {
    if (bytes > 0) microseconds[bytes].push_back(time);
  }
};

// Both stop once they have more than kMaxRuns.
std::vector<Record> parse_text_log(std::string_view text, const std::string& path);
std::vector<Record> parse_json_log(std::string_view text, const std::string& path);

struct Run {
  std::string place;
  std::optional<Collective> collective;
  std::optional<Choice> forced;  // Or NCCL chose.
  int nodes = 0, ranks = 0;
  std::string conditions;                        // Times compare only where these are the same.
  std::map<std::uint64_t, double> microseconds;  // The mean of in place and out of place.
  bool wrong = false;
  std::string left_out;  // Why, if it cannot be used.
};

// Throws SetupError for a file that is not a log. A bad run is returned, with its reason.
std::vector<Run> read_runs(const LogArguments& arguments);

}  // namespace weft::tool::tune
