// The subcommands of `weft tune` that read logs and tables.
#include "tool/tune/tune.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "common/error.h"
#include "common/format.h"
#include "common/text.h"
#include "common/unique_fd.h"
#include "tool/tune/study.h"
#include "topology/instance.h"
#include "tuner/default_tables.h"

namespace weft::tool::tune {
namespace {

namespace fs = std::filesystem;

void require_replaceable(const std::string& path, bool force) {
  std::error_code ignored;
  if (!fs::exists(fs::symlink_status(path, ignored))) return;
  if (!fs::is_regular_file(path, ignored)) {
    throw SetupError(Blame::usage, formatted("{} is not a regular file", printable(path)),
                     "give -o the name of a file");
  }
  if (!force) {
    throw SetupError(Blame::usage, formatted("{} exists", printable(path)),
                     "name another file, or give --force to replace it");
  }
}

// Writes `text` to a temporary file and renames that to `path`, so that a failed write cannot leave
// half a table, and a job that is starting cannot read half of one.
void replace_file(const std::string& path, std::string_view text) {
  const fs::path target = fs::weakly_canonical(path);
  const fs::path draft = formatted("{}.{}.part", target.string(), getpid());
  const UniqueFd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  const auto check = [&](bool succeeded) {
    if (succeeded) return;
    const std::string cause = std::generic_category().message(errno);
    if (file.is_open()) unlink(draft.c_str());
    throw SetupError(Blame::system, formatted("cannot write {}: {}", printable(path), cause),
                     "give -o a file in a folder that exists, is writable and has room");
  };
  check(file.is_open());
  while (!text.empty()) {
    const ssize_t written = write(file.number(), text.data(), text.size());
    check(written > 0);
    text.remove_prefix(written);
  }
  std::error_code ignored;
  if (fs::exists(target)) fs::permissions(draft, fs::status(target).permissions(), ignored);
  check(fsync(file.number()) == 0 && rename(draft.c_str(), target.c_str()) == 0);
}

bool compares_something(const Study& study) {
  return std::ranges::any_of(study.sizes,
                             [](const auto& size) { return !size.candidates.empty(); });
}

std::string summary_of(const tuner::Table& table) {
  return formatted("{} rule{}, fingerprint {}", table.size(), table.size() == 1 ? "" : "s",
                   tuner::fingerprint(table));
}

}  // namespace

std::string list_runs(const LogArguments& arguments) { return describe_runs(read_runs(arguments)); }

std::string make_table(const TableArguments& arguments) {
  const std::vector<Run> runs = read_runs(arguments.logs);
  const double min_gain = static_cast<double>(arguments.min_gain_percent) / 100;
  const auto studies = study(runs, min_gain);
  const std::string report = describe_left_out(runs) + describe_gains(studies);
  if (std::ranges::none_of(studies, compares_something)) {
    throw SetupError(
        Blame::usage,
        formatted("the logs hold nothing to compare:\n{}No table was written", report),
        formatted("give at least {} runs of NCCL's own choice and of a forced one at the same "
                  "sizes, as `weft tune sweep` does; `weft tune runs` shows how each was read",
                  kMinRepeats));
  }
  const tuner::Table table = rules_from(studies, min_gain);
  if (table.size() > tuner::kMaxRules) {
    throw SetupError(
        Blame::usage,
        formatted("the wins need {} rules, above the limit of {}", table.size(), tuner::kMaxRules),
        "raise --min-gain, or make a table for each size of job");
  }
  if (!arguments.output) {
    return formatted("{}{}. Give -o to write the table.\n", report, summary_of(table));
  }
  require_replaceable(*arguments.output, arguments.force);
  replace_file(*arguments.output,
               "# Written by weft tune. The first rule that NCCL allows wins.\n" +
                   tuner::format_table(table));
  return formatted("{}Wrote {}: {}. {}\n", report, printable(*arguments.output), summary_of(table),
                   table.empty()
                       ? "Nothing beat NCCL's own choice, which NCCL_TUNER_PLUGIN=none keeps."
                       : "Where it has no rule, an instance type's default table still applies. "
                         "WEFT_DEFAULT_TUNING=no keeps NCCL's own choice there.");
}

std::string check_table(const std::string& path) {
  const tuner::Table table = tuner::read_table(path);
  return formatted("{}# {}\n", tuner::format_table(table), summary_of(table));
}

std::string default_table(const std::string& instance_type) {
  const std::string type =
      instance_type.empty() ? topology::survey_host().product : std::string(trim(instance_type));
  const std::string_view text = tuner::default_table_text(topology::instance_of(type).tuning);
  if (!text.empty()) return std::string(text);
  throw SetupError(Blame::usage,
                   formatted("the instance type \"{}\" has no default table", printable(type)),
                   "name one that has, such as p5.48xlarge");
}

}  // namespace weft::tool::tune
