// The flags and the help of `weft topo`.
#include <memory>

#include "tool/command_line.h"
#include "tool/topo/topo.h"

namespace weft::tool {
namespace {

constexpr const char* kTopoExamples = R"(Examples:
  weft topo                 this machine, with WEFT_RAILS and FI_PROVIDER as they are set
  weft topo --input node.xml
                            another machine, on which `lstopo node.xml` was run
  weft topo --json | jq '.devices[] | {rails, gpus}'
  weft topo --nccl > topology.xml
                            a starting point for an NCCL_TOPO_FILE of your own)";

}  // namespace

void add_topo_command(CLI::App& app, Command& command) {
  const auto arguments = std::make_shared<topo::Arguments>();
  CLI::App* parser = app.add_subcommand("topo", "Draw the devices that the NICs are grouped into");
  parser->footer(kTopoExamples);
  parser
      ->add_option_function<std::string>(
          "-i,--input", [=](const std::string& path) { arguments->input = path; },
          "XML from lstopo, in place of this machine; - is standard input")
      ->type_name("FILE");
  parser
      ->add_option_function<std::string>(
          "--instance-type", [=](const std::string& type) { arguments->instance_type = type; },
          "Such as p4d.24xlarge, for a file that does not say")
      ->type_name("TYPE");
  CLI::Option* json =
      parser->add_flag("--json", arguments->json, "Print JSON in place of the drawing");
  parser->add_flag("--nccl", arguments->nccl, "Print the topology file that NCCL is given")
      ->excludes(json);
  parser->callback([=, &command] { command = [=] { return print(topo::run(*arguments)); }; });
}

}  // namespace weft::tool
