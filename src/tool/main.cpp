// The entry point of the weft command: it parses the command line, runs the chosen subcommand, and
// turns errors into exit statuses.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "tool/bench/options.h"
#include "tool/command_line.h"
#include "tool/man_page.h"

namespace weft::tool {
namespace {

constexpr int kExitUsage = 2;

constexpr const char* kExamples = R"(Examples:
  weft run -- ./job.sh      a job, with Weft in place of any other plugin
  weft doctor               whether this node is fit to run, and if not why
  weft why                  which rank, node or NIC a hung or slow job waits for
  weft top                  what a running job's rails carry
  weft drill 1              whether that job carries on while its rail 1 is silent
  weft bench all-reduce     a checked all-reduce between two ranks on this host
  weft bench --help         the other modes, and their flags
  weft topo                 the NICs, grouped into devices beside their GPUs
  weft trace *.sqlite       where the time went, from reports of Nsight Systems
  weft tune --help          how to make a table for the tuner
  weft settings             the WEFT_ variables as the plugin would read them)";

// Thrown by --man to stop the parsing. `command` is the one whose page is to be printed.
struct ManPageWanted {
  const CLI::App& command;
};

// Adds --version and --man to `command` and to all of its subcommands. `page` is the command whose
// man page describes `command`.
void add_usual_flags(CLI::App& command, const CLI::App& page) {
  command.set_version_flag("--version", "weft " PACKAGE_VERSION);
  // Throwing ends the parsing, so that --man, like --help, works without the required arguments.
  command.add_flag_callback("--man", [&page] { throw ManPageWanted{page}; }, "Print the man page");
  for (CLI::App* part : command.get_subcommands({}))
    add_usual_flags(*part, command.get_parent() ? page : *part);
}

// Parses the command line, runs the chosen subcommand, and returns the exit status. `name` is set
// to the subcommand's name before the subcommand runs, so that main() can name it in a usage error.
int run(int argc, char** argv, std::string& name) {
  CLI::App app("Tools for Weft, an NCCL network plugin over libfabric", "weft");
  app.require_subcommand(0, 1);

  // The command line of a job must reach it unchanged, and the parser would interpret some words.
  std::span<char*> words(argv, argc), after_dashes;
  if (words.size() > 1 && words[1] == std::string_view("run")) {
    const auto dashes = std::ranges::find(words, std::string_view("--"));
    if (dashes != words.end()) after_dashes = {dashes + 1, words.end()};
    words = {words.begin(), dashes};
  }

  Command command;
  add_run_command(app, command, after_dashes);
  add_doctor_command(app, command);
  add_why_command(app, command);
  add_stats_and_top_commands(app, command);
  add_drill_command(app, command);
  add_bench_command(app, command);
  add_topo_command(app, command);
  add_trace_command(app, command);
  add_tune_command(app, command);
  add_settings_command(app, command);
  add_usual_flags(app, app);
  // The footer is set after the subcommands are added, because they would otherwise inherit it.
  app.footer(kExamples);

  try {
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kExitUsage;
  } catch (const ManPageWanted& wanted) {
    return print(man_page(wanted.command));
  }
  if (!command) {
    std::cerr << app.help();
    return kExitUsage;
  }
  name = app.get_subcommands().front()->get_name();
  return command();
}

}  // namespace
}  // namespace weft::tool

int main(int argc, char** argv) {
  std::string command;  // The name of the chosen subcommand, which prefixes its usage errors.
  try {
    return weft::tool::run(argc, argv, command);
  } catch (const weft::bench::UsageError& error) {
    std::fprintf(stderr, "weft %s: %s\n", command.c_str(), error.what());
    return weft::tool::kExitUsage;
  } catch (const std::exception& error) {
    weft::tool::output::show_progress();
    std::fprintf(stderr, "weft: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
