// The flags and the help of `weft why`.
#include <memory>

#include "tool/command_line.h"
#include "tool/why/why.h"

namespace weft::tool {
namespace {

constexpr const char* kWhyFooter = R"(Exit status:
  0  no rank is stalled, and none is found to be slow
  1  the cause is found
  2  the command line is bad
  3  the job is stalled or slow, but the cause is not certain
  4  no running job was found, or the verdict could not be written

Examples:
  weft why                  on any one node of the job
  weft why --json | jq -r '.jobs[0].suspects[].host')";

struct WhyArguments {
  std::vector<pid_t> pids;
  bool json = false;
};

int run_why(const WhyArguments& arguments) try {
  output::show_progress("Asking the job's ranks, which takes a few seconds");
  const std::vector<why::Report> reports = why::ask(arguments.pids);
  const bool written = print(arguments.json ? to_json(reports) : to_text(reports)) == EXIT_SUCCESS;
  return static_cast<int>(reports.empty() || !written ? why::Status::no_job
                                                      : reports.front().status());
} catch (const std::exception& error) {
  // main() would exit with 1, which here means that the cause is found.
  output::show_progress();
  std::cerr << "weft why: " << error.what() << '\n';
  return static_cast<int>(why::Status::no_job);
}

}  // namespace

void add_why_command(CLI::App& app, Command& command) {
  const auto arguments = std::make_shared<WhyArguments>();
  CLI::App& parser =
      *app.add_subcommand("why", "Name the rank, node or NIC that a hung or slow job waits for");
  parser.footer(kWhyFooter);
  parser.add_option("pids", arguments->pids, "Ask only these processes")->type_name("PID");
  parser.add_flag("--json", arguments->json, "Print one JSON document");
  parser.callback([=, &command] { command = [=] { return run_why(*arguments); }; });
}

}  // namespace weft::tool
