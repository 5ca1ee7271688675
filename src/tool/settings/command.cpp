// `weft settings`, which prints the settings as the plugin would read them, or their reference
// pages.
#include <memory>

#include "common/settings/ofi_settings.h"
#include "common/settings/settings.h"
#include "tool/command_line.h"

namespace weft::tool {
namespace {

constexpr const char* kSettingsExamples = R"(Examples:
  weft settings             with what becomes of any OFI_NCCL_ variable
  WEFT_EAGER_MAX=4K weft settings)";

struct SettingsArguments {
  bool markdown = false, ofi = false;
};

std::string settings_text(const SettingsArguments& arguments) {
  if (arguments.ofi) return ofi_settings_reference();
  return arguments.markdown ? settings_reference() : describe_settings();
}

}  // namespace

void add_settings_command(CLI::App& app, Command& command) {
  const auto arguments = std::make_shared<SettingsArguments>();
  CLI::App* parser = app.add_subcommand("settings", "Print the plugin's current settings");
  parser->add_flag("--markdown", arguments->markdown, "Print the reference page instead");
  parser->add_flag("--ofi", arguments->ofi, "Print the table of aws-ofi-nccl's settings instead");
  parser->footer(kSettingsExamples);
  parser->callback([=, &command] { command = [=] { return print(settings_text(*arguments)); }; });
}

}  // namespace weft::tool
