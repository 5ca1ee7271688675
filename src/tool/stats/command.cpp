// The flags and the help of `weft stats` and `weft top`, and the refresh loop of `weft top`.
#include <algorithm>
#include <memory>
#include <thread>

#include "tool/command_line.h"
#include "tool/stats/stats.h"

namespace weft::tool {
namespace {

constexpr const char* kStatsExamples = R"(Examples:
  weft stats                every process of yours on this host that uses Weft
  weft stats 4117 --json | jq '.processes[].devices[].pending'
  weft stats --prometheus > weft.prom.new && mv weft.prom.new weft.prom)";

constexpr const char* kTopExamples = R"(Examples:
  weft top                  until Ctrl-C
  weft top --interval 10 --count 6 > minute.txt)";

struct StatsArguments {
  std::vector<pid_t> pids;
  bool json = false, prometheus = false;
  std::uint64_t interval = 1, count = 0;

  std::vector<stats::Process> read() const { return stats::read_processes(pids); }

  // Reads the processes for the first time, and throws if one that the user named is not among
  // them.
  std::vector<stats::Process> read_first() const {
    std::vector<stats::Process> processes = read();
    for (const pid_t pid : pids) {
      if (std::ranges::count(processes, pid, &stats::Process::pid) == 0)
        throw std::runtime_error(stats::not_found(pid));
    }
    return processes;
  }
};

int show_stats(const StatsArguments& arguments) {
  const std::vector<stats::Process> processes = arguments.read_first();
  return print(arguments.json         ? stats::to_json(processes)
               : arguments.prometheus ? stats::to_prometheus(processes)
                                      : stats::to_text(processes));
}

int show_top(const StatsArguments& arguments) {
  std::vector<stats::Process> before = arguments.read_first();
  for (std::uint64_t shown = 0; arguments.count == 0 || shown < arguments.count; ++shown) {
    std::this_thread::sleep_for(std::chrono::seconds(arguments.interval));
    std::vector<stats::Process> now = arguments.read();
    const std::string screen = formatted(
        "{}Bytes, messages and waiting for each second; retries and failovers in the last {} s\n{}",
        output::fresh_screen(), arguments.interval, stats::to_rates(now, before));
    if (print(screen) != EXIT_SUCCESS) return EXIT_FAILURE;
    before = std::move(now);
  }
  return EXIT_SUCCESS;
}

}  // namespace

void add_stats_and_top_commands(CLI::App& app, Command& command) {
  const auto arguments = std::make_shared<StatsArguments>();
  const auto add = [&](const char* name, const char* help, const char* examples,
                       auto show) -> CLI::App& {
    CLI::App& added = *app.add_subcommand(name, help)->footer(examples);
    added.add_option("pids", arguments->pids, "Only these processes")->type_name("PID");
    added.callback([=, &command] { command = [=] { return show(*arguments); }; });
    return added;
  };
  CLI::App& parser = add("stats", "Print running jobs' counters, and what they are waiting for",
                         kStatsExamples, show_stats);
  CLI::Option* json = parser.add_flag("--json", arguments->json, "Print one JSON document");
  parser.add_flag("--prometheus", arguments->prometheus, "Print Prometheus's text format")
      ->excludes(json);
  CLI::App& top = add("top", "Watch running jobs' rails and peers", kTopExamples, show_top);
  add_number(top, "-i,--interval", arguments->interval, 1, 3600, "Seconds between screens");
  add_number(top, "-n,--count", arguments->count, 0, UINT32_MAX, "Screens to show; 0 has no end");
}

}  // namespace weft::tool
