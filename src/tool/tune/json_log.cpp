// Reads the JSON report that nccl-tests writes when it is given -J.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "common/error.h"
#include "common/format.h"
#include "common/text.h"
#include "tool/tune/runs.h"

namespace weft::tool::tune {
namespace {

using Json = nlohmann::json;

// Counts the ranks and hosts of the run's first communicator. NCCL_TESTS_SPLIT makes several, and
// nccl-tests reports the times of the first. The report's list of devices has one entry for each
// process, however many GPUs the process drives.
void read_ranks(const Json& config, Record& run) {
  const Json& devices = config.at("devices");
  std::set<std::string> hosts;
  double processes = 0;
  for (const Json& device : devices) {
    if (device.at("group").get<int>() != devices.at(0).at("group").get<int>()) continue;
    hosts.insert(device.at("hostname").get<std::string>());
    ++processes;
  }
  const double ranks =
      processes * config.at("nthreads").get<double>() * config.at("ngpus").get<double>();
  run.ranks = ranks > 0 && ranks <= INT32_MAX ? static_cast<int>(ranks) : 0;
  run.hosts = static_cast<int>(hosts.size());
}

void read_row(const Json& row, Record& run) {
  std::string operand = row.at("type").get<std::string>();
  const std::string operation = row.at("redop").get<std::string>();
  if (!operation.empty() && operation != "none") operand += " " + operation;
  run.operands.insert(printable(operand));

  const Json& size = row.at("size");
  for (const char* placement : {"out_of_place", "in_place"}) {
    const auto result = row.find(placement);
    if (result == row.end() || result->is_null()) {
      run.finished = false;
      continue;
    }
    run.cpu_times = result->contains("cpu_time");
    const Json& time = result->at(run.cpu_times ? "cpu_time" : "time");
    const Json& wrong = result->at("nwrong");
    if (!wrong.is_null() && wrong.get<double>() != 0) run.wrong = true;
    if (size.is_number_unsigned() && time.is_number() && time.get<double>() > 0) {
      run.add_time(size.get<std::uint64_t>(), time.get<double>());
    } else {
      run.damage = "a result has no size or no time";
    }
  }
}

void read_report(const Json& report, Record& run) {
  const std::string program = report.at("args").at(0).get<std::string>();
  run.program = program.substr(program.rfind('/') + 1);
  for (const Json& entry : report.at("env")) {
    // An entry is NAME=VALUE, and another variable's value may hold any text.
    const std::string text = entry.get<std::string>();
    if (std::ranges::count(kVariableNames, text.substr(0, text.find('='))) > 0)
      run.variables.update(variables_in(text));
  }
  // When a run fails, nccl-tests closes its report at whatever point it has reached, so the results
  // may be missing.
  if (!report.contains("results")) return;
  const Json& config = report.at("config");
  read_ranks(config, run);
  run.grouped = config.at("aggregated_iterations").get<int>();
  run.graphs = config.at("graph").get<int>() > 0;
  run.finished = report.contains("out_of_bounds");
  run.wrong = run.finished && report.at("out_of_bounds").at("count").get<double>() != 0;
  for (const Json& row : report.at("results")) read_row(row, run);
}

}  // namespace

std::vector<Record> parse_json_log(std::string_view text, const std::string& path) {
  std::vector<Record> runs;
  std::istringstream stream{std::string(text)};
  while (!(stream >> std::ws).eof() && runs.size() <= kMaxRuns) {
    Record& run = runs.emplace_back();
    run.place = printable(path) + (runs.size() > 1 ? formatted(" (report {})", runs.size()) : "");
    try {
      Json report;
      stream >> report;
      stream.clear();
      read_report(report, run);
    } catch (const Json::exception& error) {
      // A run that is killed leaves half a report, which is kept as an unfinished run.
      if (stream.eof()) break;
      throw SetupError(Blame::usage,
                       formatted("{}: not a report of nccl-tests: {}", run.place,
                                 printable(std::string_view(error.what()).substr(0, 200))),
                       "give the file that -J wrote, or the text that the run printed");
    }
  }
  return runs;
}

}  // namespace weft::tool::tune
