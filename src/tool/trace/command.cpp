// The flags and the help of `weft trace`.
#include <memory>

#include "tool/command_line.h"
#include "tool/trace/trace.h"

namespace weft::tool {
namespace {

constexpr const char* kTraceExamples = R"(Examples, with a plugin that was configured --with-nvtx:
  nsys profile --trace nvtx -o run weft bench all-reduce
  nsys export --type sqlite --include-json true run.nsys-rep
  weft trace run.sqlite
  weft trace rank*.sqlite --json | jq '.paths[] | select(.late_receiver) | .receiver')";

struct TraceArguments {
  std::vector<std::string> reports;
  std::size_t top = 10;
  bool json = false;
};

std::string analyse(const TraceArguments& arguments) {
  const auto breakdown =
      trace::compute_breakdown(trace::read_reports(arguments.reports), arguments.top);
  return arguments.json ? trace::to_json(breakdown) : trace::to_text(breakdown, arguments.top);
}

}  // namespace

void add_trace_command(CLI::App& app, Command& command) {
  const auto arguments = std::make_shared<TraceArguments>();
  CLI::App* parser =
      app.add_subcommand("trace", "Say where the time went, from Nsight Systems' exports");
  parser->footer(kTraceExamples);
  parser->add_option("reports", arguments->reports, "SQLite exports, from one or more ranks")
      ->required()
      ->type_name("REPORT.sqlite");
  parser
      ->add_option_function<std::string>(
          "--top",
          [=](const std::string& text) {
            const auto count = parse_count(text);
            if (count.value_or(0) == 0)
              throw CLI::ValidationError("--top", "give a whole number from 1 up");
            arguments->top = *count;
          },
          "Entries in each list (10)")
      ->type_name("N");
  parser->add_flag("--json", arguments->json, "Print JSON, with every pair of ranks");
  parser->callback([=, &command] { command = [=] { return print(analyse(*arguments)); }; });
}

}  // namespace weft::tool
