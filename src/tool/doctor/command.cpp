// The flags and the help of `weft doctor`.
#include <memory>

#include "tool/command_line.h"
#include "tool/doctor/run.h"

namespace weft::tool {
namespace {

constexpr const char* kDoctorExamples =
    R"(The exit status is 0 if nothing failed, 1 if something did, and 2 for a bad command line.

Examples:
  weft doctor               this node, with the environment that a job would have
  weft doctor --local --json
                            in an init container, which may have RANK set
  srun -N 16 --ntasks-per-node 1 weft doctor
                            every rail and its rate between those nodes as well)";

}  // namespace

void add_doctor_command(CLI::App& app, Command& command) {
  const auto options = std::make_shared<doctor::Options>();
  CLI::App& parser =
      *app.add_subcommand("doctor", "Check that this node, or a job's nodes, are fit to run");
  parser.footer(kDoctorExamples);
  CLI::Option* root = parser
                          .add_option_function<std::string>(
                              "--root", [=](const std::string& text) { options->root = text; },
                              "Where rank 0 listens, with a launcher")
                          ->type_name("HOST:PORT");
  parser
      .add_option_function<std::string>(
          "--run-id", [=](const std::string& text) { options->run_id = text; },
          "Rank 0 takes only ranks with this ID (the launcher's)")
      ->type_name("TEXT");
  parser.add_flag("--local", options->local, "Check this node alone, even under a launcher")
      ->excludes(root);
  parser.add_flag("--no-gpu", options->no_gpu, "Leave out the GPU's driver and GPUDirect");
  parser.add_flag("--strict", options->strict, "Count warnings as failures");
  add_number(parser, "--timeout", options->timeout_seconds, 1, 600,
             "Seconds allowed for each transfer");
  parser.add_flag("--json", options->json, "Print one JSON document");
  parser.callback([=, &command] {
    command = [=] { return doctor::run(*options) ? EXIT_SUCCESS : EXIT_FAILURE; };
  });
}

}  // namespace weft::tool
