// The flags and the help of `weft trace`.
#include <memory>
#include <optional>

#include "tool/command_line.h"
#include "tool/trace/page_file.h"
#include "tool/trace/trace.h"

namespace weft::tool {
namespace {

constexpr const char* kTraceExamples = R"(Examples, with a plugin that was configured --with-nvtx:
  nsys profile --trace nvtx -o run weft bench all-reduce
  nsys export --type sqlite --include-json true run.nsys-rep
  weft trace run.sqlite
  weft trace rank*.sqlite --html trace.html
  weft trace rank*.sqlite --json | jq '.collectives[] | select(.slow) | .causes[].text'
  weft trace rank*.sqlite --json | jq '.paths[] | select(.late_receiver) | .receiver')";

struct TraceArguments {
  std::vector<std::string> reports;
  std::size_t top = 10;
  bool json = false;
  std::optional<std::string> page;
};

int run_trace(const TraceArguments& arguments) {
  if (arguments.page) trace::check_page_path(*arguments.page);
  const auto analysis = trace::analyse(trace::read_reports(arguments.reports), arguments.top);
  if (arguments.page)
    trace::write_page(*arguments.page, trace::to_html(analysis, arguments.reports, arguments.top));
  return print(arguments.json ? trace::to_json(analysis) : trace::to_text(analysis, arguments.top));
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
  parser->add_flag("--json", arguments->json,
                   "Print JSON, with every pair of ranks and every collective");
  parser
      ->add_option_function<std::string>(
          "--html", [=](const std::string& path) { arguments->page = path; },
          "Also write one self-contained page, with a heat map and a timeline")
      ->type_name("FILE");
  parser->callback([=, &command] { command = [=] { return run_trace(*arguments); }; });
}

}  // namespace weft::tool
