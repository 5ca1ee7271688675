// The help of `weft run`.
#include <memory>

#include "tool/command_line.h"
#include "tool/run/run.h"

namespace weft::tool {
namespace {

constexpr const char* kRunExamples =
    R"(The exit status is the command's, or 126 or 127 if it cannot be started.

Examples:
  weft run -- sbatch job.sbatch
                            a script that was written for aws-ofi-nccl, unchanged
  weft run -- torchrun --nproc-per-node 8 train.py
  weft run -- weft doctor   whether such a job would load Weft)";

}  // namespace

void add_run_command(CLI::App& app, Command& command, std::span<char*> after_dashes) {
  CLI::App& parser = *app.add_subcommand("run", "Start a job so that NCCL loads Weft in it");
  parser.footer(kRunExamples);
  const auto early = std::make_shared<std::vector<std::string>>();
  parser.add_option("command", *early, "The job and its arguments, after --")->type_name("COMMAND");
  parser.callback([=, &command] {
    if (after_dashes.empty() || !early->empty())
      throw CLI::ValidationError("give the job's command after --, as in `weft run -- ./job.sh`");
    command = [=] { return launch::run({after_dashes.begin(), after_dashes.end()}); };
  });
}

}  // namespace weft::tool
