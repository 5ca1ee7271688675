// The flags and the help of `weft stats` and `weft top`, and the refresh loop of `weft top`.
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <thread>

#include "common/text.h"
#include "tool/command_line.h"
#include "tool/stats/sampler.h"
#include "tool/stats/screen.h"
#include "tool/stats/top.h"
#include "tool/stats/wording.h"

namespace weft::tool {
namespace {

constexpr int kExitNoAnswer = 3;

constexpr const char* kStatsFooter = R"(Exit status:
  0  every process answered, or --prometheus has reported in weft_up which did not
  1  a process or a file could not be read
  2  the command line is bad
  3  a process did not answer, and the others have been printed

Examples:
  weft stats                every process of yours on this host that uses Weft
  weft stats 4117 --json | jq '.processes[].devices[].pending'
  weft stats --merge node*.json
  weft stats --prometheus > weft.prom.new && mv weft.prom.new weft.prom)";

constexpr const char* kTopFooter = R"(Keys:
  q quits. The arrows, PgUp, PgDn, Space and Home scroll.

Examples:
  weft top                  until q
  weft top --interval 10 --count 6 > minute.txt)";

struct StatsArguments {
  std::vector<pid_t> pids;
  std::vector<std::string> files;
  bool json = false, prometheus = false, per_peer = false;
  std::uint64_t interval = 1, count = 0;
};

bool pause_without_keys(std::chrono::milliseconds time) {
  std::this_thread::sleep_for(time);
  return true;
}

int show_stats(const StatsArguments& arguments) {
  const stats::Report report = arguments.files.empty()
                                   ? *stats::Sampler(arguments.pids, pause_without_keys).sample()
                                   : stats::merge_files(arguments.files);
  const int status = print(arguments.json         ? to_json(report)
                           : arguments.prometheus ? to_prometheus(report, arguments.per_peer)
                                                  : to_text(report));
  for (const std::string& note : unseen_notes(report)) std::cerr << note << '\n';
  // A script that writes a file for the node exporter keeps the old file after a failure, and would
  // then never publish the weft_up of a process that does not answer.
  if (status != EXIT_SUCCESS || arguments.prometheus) return status;
  const auto answered = [](const stats::ProcessReport& one) { return one.snapshot.has_value(); };
  return std::ranges::all_of(report.processes, answered) ? EXIT_SUCCESS : kExitNoAnswer;
}

// Returns null if the screens must be printed one after another instead.
std::unique_ptr<stats::Screen> open_screen() {
  if (!output::takes_escapes(STDOUT_FILENO)) return nullptr;
  std::unique_ptr<stats::Screen> screen = stats::Screen::open();
  if (!screen) {
    std::cerr << formatted(
        "weft top: ncurses does not know the terminal \"{}\", so screens are printed one after "
        "another. Remedy: set TERM=xterm\n",
        printable(environment("TERM")));
  }
  return screen;
}

int show_top(const StatsArguments& arguments) {
  stats::Report now, before;
  const auto layout = [&](output::Area area) { return top_lines(now, before, area); };
  const auto print_whole = [&] { return print('\n' + output::to_plain_text(layout({}))); };
  std::unique_ptr<stats::Screen> screen = open_screen();
  const auto pause = [&](std::chrono::milliseconds time) {
    return screen ? screen->wait(time) : pause_without_keys(time);
  };
  stats::Sampler sampler(arguments.pids, pause);
  // The first sample has no rates. A terminal shows it at once, but it does not count as a screen.
  for (std::uint64_t shown = 0; arguments.count == 0 || shown <= arguments.count; ++shown) {
    if (shown > 0 && !pause(std::chrono::seconds(arguments.interval))) return EXIT_SUCCESS;
    std::optional<stats::Report> report = sampler.sample();
    if (!report) return EXIT_SUCCESS;
    before = std::exchange(now, std::move(*report));
    if (screen) {
      screen->show(layout);
    } else if (shown > 0 && print_whole() != EXIT_SUCCESS) {
      return EXIT_FAILURE;
    }
  }
  if (!screen) return EXIT_SUCCESS;
  // Closing the screen restores what the terminal showed before, so the last one is printed again.
  screen.reset();
  return print_whole();
}

}  // namespace

void add_stats_and_top_commands(CLI::App& app, Command& command) {
  const auto arguments = std::make_shared<StatsArguments>();
  const auto add = [&](const char* name, const char* help, const char* footer,
                       auto show) -> CLI::App& {
    CLI::App& added = *app.add_subcommand(name, help)->footer(footer);
    added.add_option("pids", arguments->pids, "Only these processes")->type_name("PID");
    added.callback([=, &command] { command = [=] { return show(*arguments); }; });
    return added;
  };
  CLI::App& parser = add("stats", "Print running jobs' counters, and what they are waiting for",
                         kStatsFooter, show_stats);
  CLI::Option* json = parser.add_flag("--json", arguments->json, "Print one JSON document");
  CLI::Option* prometheus =
      parser.add_flag("--prometheus", arguments->prometheus, "Print Prometheus's text format")
          ->excludes(json);
  parser
      .add_flag("--per-peer", arguments->per_peer, "With --prometheus, add 33 series for each peer")
      ->needs(prometheus);
  parser
      .add_option("--merge", arguments->files,
                  "Read these outputs of --json instead of this host; - is standard input")
      ->type_name("FILE")
      ->excludes(parser.get_option("pids"));
  CLI::App& top = add("top", "Watch running jobs' ranks, rails and peers", kTopFooter, show_top);
  add_number(top, "-i,--interval", arguments->interval, 1, 3600, "Seconds between screens");
  add_number(top, "-n,--count", arguments->count, 0, UINT32_MAX, "Screens to show; 0 has no end");
}

}  // namespace weft::tool
