#include "tool/operator_commands.h"

#include <memory>
#include <thread>

#include "tool/arguments.h"
#include "tool/doctor/run.h"
#include "tool/stats/stats.h"

namespace weft::cli {
namespace {

constexpr const char* kDoctorExamples =
    R"(The exit status is 0 if nothing failed, 1 if something did, and 2 for a bad command line.

Examples:
  weft doctor               this node, with the environment that a job would have
  weft doctor --local --json
                            in an init container, which may have RANK set
  srun -N 16 --ntasks-per-node 1 weft doctor
                            every rail between those nodes as well)";

constexpr const char* kStatsExamples = R"(Examples:
  weft stats                every process of yours on this host that uses Weft
  weft stats 4117 --json | jq '.processes[].devices[].pending'
  weft stats --prometheus > weft.prom.new && mv weft.prom.new weft.prom)";

constexpr const char* kTopExamples = R"(Examples:
  weft top                  until Ctrl-C
  weft top --interval 10 --count 6 > minute.txt)";

void add_doctor(CLI::App& app, Command& command) {
  const auto options = std::make_shared<doctor::Options>();
  CLI::App& doctor =
      *app.add_subcommand("doctor", "Check that this node, or a job's nodes, are fit to run");
  doctor.footer(kDoctorExamples);
  CLI::Option* root = doctor
                          .add_option_function<std::string>(
                              "--root", [=](const std::string& text) { options->root = text; },
                              "Where rank 0 listens, with a launcher")
                          ->type_name("HOST:PORT");
  doctor.add_flag("--local", options->local, "Check this node alone, even under a launcher")
      ->excludes(root);
  doctor.add_flag("--no-gpu", options->no_gpu, "Leave out the GPU's driver and GPUDirect");
  doctor.add_flag("--strict", options->strict, "Count warnings as failures");
  add_number(doctor, "--timeout", options->timeout_seconds, 1, 600,
             "Seconds allowed for each transfer");
  doctor.add_flag("--json", options->json, "Print one JSON document");
  doctor.callback([=, &command] {
    command = [=] { return doctor::run(*options) ? EXIT_SUCCESS : EXIT_FAILURE; };
  });
}

struct Watching {
  std::vector<pid_t> pids;
  bool json = false, prometheus = false;
  std::uint64_t interval = 1, count = 0;

  std::vector<stats::Process> read() const { return stats::read_processes(pids); }

  std::vector<stats::Process> read_first() const {
    std::vector<stats::Process> processes = read();
    for (const pid_t pid : pids) {
      if (std::ranges::count(processes, pid, &stats::Process::pid) > 0) continue;
      throw std::runtime_error(
          formatted("process {} does not exist, has not started Weft, or is another user's", pid));
    }
    return processes;
  }
};

int show_stats(const Watching& watching) {
  const std::vector<stats::Process> processes = watching.read_first();
  return print(watching.json         ? to_json(processes)
               : watching.prometheus ? to_prometheus(processes)
                                     : to_text(processes));
}

int show_top(const Watching& watching) {
  std::vector<stats::Process> before = watching.read_first();
  for (std::uint64_t shown = 0; watching.count == 0 || shown < watching.count; ++shown) {
    std::this_thread::sleep_for(std::chrono::seconds(watching.interval));
    std::vector<stats::Process> now = watching.read();
    const std::string screen = formatted(
        "{}Bytes, messages and waiting for each second; retries and failovers in the last {} s\n{}",
        terminal::fresh_screen(), watching.interval, to_rates(now, before));
    if (print(screen) != EXIT_SUCCESS) return EXIT_FAILURE;
    before = std::move(now);
  }
  return EXIT_SUCCESS;
}

}  // namespace

void add_operator_commands(CLI::App& app, Command& command) {
  add_doctor(app, command);

  const auto watching = std::make_shared<Watching>();
  const auto add = [&](const char* name, const char* help, const char* examples,
                       auto show) -> CLI::App& {
    CLI::App& added = *app.add_subcommand(name, help)->footer(examples);
    added.add_option("pids", watching->pids, "Only these processes")->type_name("PID");
    added.callback([=, &command] { command = [=] { return show(*watching); }; });
    return added;
  };
  CLI::App& stats = add("stats", "Print running jobs' counters, and what they are waiting for",
                        kStatsExamples, show_stats);
  CLI::Option* json = stats.add_flag("--json", watching->json, "Print one JSON document");
  stats.add_flag("--prometheus", watching->prometheus, "Print Prometheus's text format")
      ->excludes(json);
  CLI::App& top = add("top", "Watch running jobs' rails and peers", kTopExamples, show_top);
  add_number(top, "-i,--interval", watching->interval, 1, 3600, "Seconds between screens");
  add_number(top, "-n,--count", watching->count, 0, UINT32_MAX, "Screens to show; 0 has no end");
}

}  // namespace weft::cli
