// Works out which collective and which choice each run of nccl-tests measured, or why the run
// cannot be used.
#include "tool/tune/runs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/error.h"
#include "common/format.h"
#include "common/quantity.h"
#include "common/text.h"
#include "tool/output/terminal.h"
#include "tuner/table/file.h"

namespace weft::tool::tune {
namespace {

std::vector<Record> read_records(const std::string& path) {
  output::show_progress("Reading " + path);
  const std::string text = tuner::read_text(path == "-" ? "/dev/stdin" : path, kMaxLogBytes,
                                            "name logs of nccl-tests, split between runs if large");
  const auto refusal = [&](std::string_view cause, std::string_view remedy) {
    return SetupError(Blame::usage, formatted("{}: {}", printable(path), cause), remedy);
  };
  // A leading brace does not prove that the log is JSON, because a job's script may print its own
  // settings in braces before a text log. " minBytes " is in the heading of every text log.
  const bool json = trim(text).starts_with('{') && text.find(" minBytes ") == std::string::npos;
  if (json && text.size() > kMaxJsonBytes) {
    throw refusal(formatted("larger than the limit of {}iB for JSON", format_size(kMaxJsonBytes)),
                  "give the text that the run printed");
  }
  std::vector<Record> records = json ? parse_json_log(text, path) : parse_text_log(text, path);
  if (records.empty()) {
    throw refusal("no run of nccl-tests is in it",
                  "give a log with a table of results, or leave this file out");
  }
  return records;
}

// Gives each run NCCL's count of nodes. NCCL's log is long, so the script from `weft tune sweep`
// turns it on for only one run, whose count then serves for later runs with the same ranks and
// hosts. Until a count is seen, each host counts as one node.
void share_node_counts(std::vector<Record>& records) {
  std::map<std::pair<int, int>, int> nodes_by_shape;
  for (Record& record : records) {
    int& known =
        nodes_by_shape.try_emplace({record.ranks, record.hosts}, record.hosts).first->second;
    if (record.nodes > 0) known = record.nodes;
    record.nodes = known;
  }
}

// Returns whether a value of NCCL_ALGO or NCCL_PROTO allows `name` for `collective`. A value can
// hold several lists, as in "Ring;allreduce:Tree", and the last list that applies to the collective
// decides.
bool setting_allows(std::string_view setting, Collective collective, std::string_view name) {
  bool allowed = true;
  for (const std::string_view entry : split(setting, ';')) {
    const auto parts = split(entry, ':');
    if (!entry.empty() && (parts.size() == 1 || iequals(parts[0], tuner::name_of(collective)))) {
      allowed = tuner::list_allows(parts.back(), name);
    }
  }
  return allowed;
}

// Sets `run.forced` if the run's NCCL_ALGO and NCCL_PROTO leave NCCL exactly one pair of algorithm
// and protocol. Returns an empty string in that case, and if the run counts as NCCL's own choice
// because they rule out nothing or are the site's defaults. Otherwise it returns why the run must
// be left out.
std::string find_choice(const Record& record, Run& run) {
  const std::string algorithms = record.variables.value(Variable::algorithms);
  const std::string protocols =
      record.announced_default ? "" : record.variables.value(Variable::protocols);
  const std::vector<Choice> all = tuner::choices_for(*run.collective);
  std::vector<Choice> left = all;
  std::erase_if(left, [&](Choice choice) {
    return !setting_allows(algorithms, *run.collective, tuner::nccl_name_of(choice.algorithm)) ||
           !setting_allows(protocols, *run.collective, tuner::name_of(choice.protocol));
  });
  if (left.size() == 1) run.forced = left[0];
  if (left.size() == 1 || left == all) return {};
  return formatted(
      "NCCL_ALGO='{}' and NCCL_PROTO='{}' leave {} choices, not one; if your job has just that "
      "NCCL_PROTO too, put the line '{}' before the run",
      printable(algorithms), printable(protocols), left.size(), kAnnouncement);
}

// Returns why the log leaves open what chose the run's algorithm, or an empty string if it does
// not.
std::string tuning_flaw_of(const Record& record) {
  if (!record.tuner_line.empty())
    return formatted("it ran with a tuner (\"{}\")", printable(record.tuner_line));
  const std::string plugin = record.variables.value(Variable::tuner);
  if (!iequals(plugin, "none")) {
    if (!plugin.empty()) return formatted("it ran with NCCL_TUNER_PLUGIN={}", printable(plugin));
    if (const std::string file = record.variables.value(Variable::tuner_file); !file.empty())
      return formatted("it ran with WEFT_TUNER_FILE={}", printable(file));
  }
  const std::string doubt = record.variables.doubt();
  if (doubt.empty()) return {};
  return formatted("{}; put a line such as '{} NCCL_ALGO=Tree NCCL_PROTO=LL' before the run", doubt,
                   kAnnouncement);
}

// Returns why the times in `record` cannot be used, or an empty string if they can.
std::string flaw_of(const Record& record) {
  if (record.wrong) return "it found wrong values";
  if (!record.finished)
    return record.microseconds.empty() ? "it failed to run" : "it was cut short";
  if (!record.damage.empty()) return record.damage;
  if (record.microseconds.empty()) return "it has no results";
  if (record.ranks == 0) return "it does not list its ranks: give --ranks and --nodes";
  if (record.ranks == 1) return "it has one rank, so NCCL has nothing to choose";
  if (record.cpu_times) return "it timed the CPU (-C)";
  if (record.grouped != 1) return "it grouped operations (-m), whose sizes NCCL adds up";
  if (record.operands.size() > 1) return "it mixes data types or operators";
  return tuning_flaw_of(record);
}

Run identify(const Record& record, std::optional<Collective> assumed) {
  const std::string_view program = record.program;
  Run run{.place = record.place,
          .collective = program.empty()
                            ? assumed
                            : tuner::named<Collective>(program.substr(0, program.find("_perf"))),
          .nodes = record.nodes,
          .ranks = record.ranks,
          .conditions = joined(record.operands, ", ") + (record.graphs ? " in CUDA graphs" : ""),
          .wrong = record.wrong};
  for (const auto& [bytes, times] : record.microseconds) {
    run.microseconds[bytes] =
        std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size());
  }
  if (run.collective) {
    if (record.variables.doubt().empty()) run.left_out = find_choice(record, run);
  } else if (!program.empty()) {
    run.left_out = formatted("a tuner has no say in {}", printable(program));
  }
  if (run.left_out.empty()) run.left_out = flaw_of(record);
  if (run.left_out.empty() && !run.collective) {
    run.left_out = "it does not name its program: give --collective";
  }
  return run;
}

// Returns whether `a` and `b` are records of the same run. Their times need agree only to within
// the rounding of a text log, because one run can leave both a text log and a JSON report.
bool same_run(const Run& a, const Run& b) {
  return a.collective == b.collective && a.forced == b.forced && a.ranks == b.ranks &&
         a.nodes == b.nodes &&
         std::ranges::equal(a.microseconds, b.microseconds, [](const auto& x, const auto& y) {
           return x.first == y.first && std::abs(x.second - y.second) <= 0.0051 + 6e-6 * x.second;
         });
}

// Leaves out each run that duplicates an earlier one, because a copy would look like a repeat with
// no noise.
void leave_out_copies(std::vector<Run>& runs) {
  std::vector<const Run*> originals;
  for (Run& run : runs) {
    if (!run.left_out.empty()) continue;
    const auto original =
        std::ranges::find_if(originals, [&](const Run* other) { return same_run(*other, run); });
    if (original == originals.end()) {
      originals.push_back(&run);
    } else {
      run.left_out = "it is a copy of " + (*original)->place;
    }
  }
}

}  // namespace

std::vector<Run> read_runs(const LogArguments& arguments) {
  if (arguments.nodes > arguments.ranks) {
    throw SetupError(Blame::usage,
                     formatted("--nodes {} is above --ranks {}", arguments.nodes, arguments.ranks),
                     "give --ranks the number of ranks on all nodes together");
  }
  std::vector<Record> records;
  for (const std::string& path : arguments.paths) {
    std::ranges::move(read_records(path), std::back_inserter(records));
    if (records.size() > kMaxRuns) {
      throw SetupError(Blame::usage,
                       formatted("{}: more than the limit of {} runs", printable(path), kMaxRuns),
                       "make a table for each size of job, and join them with cat");
    }
  }
  for (Record& record : records) {
    if (record.ranks > 0) continue;
    record.ranks = static_cast<int>(arguments.ranks);
    record.hosts = static_cast<int>(arguments.nodes);
  }
  share_node_counts(records);
  std::vector<Run> runs;
  runs.reserve(records.size());
  for (const Record& record : records) runs.push_back(identify(record, arguments.collective));
  leave_out_copies(runs);
  return runs;
}

}  // namespace weft::tool::tune
