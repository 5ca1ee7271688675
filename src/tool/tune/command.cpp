// The subcommands, flags and help of `weft tune`.
#include <algorithm>
#include <climits>
#include <memory>

#include "common/format.h"
#include "common/quantity.h"
#include "common/text.h"
#include "tool/command_line.h"
#include "tool/tune/tune.h"

namespace weft::tool::tune {
namespace {

constexpr const char* kExamples = R"(Examples:
  weft tune sweep --launcher 'mpirun -n 16 -N 8' --tests ~/nccl-tests/build > sweep.sh
  sh sweep.sh > sweep.log
  weft tune table sweep.log -o table.csv
  export WEFT_TUNER_FILE=$PWD/table.csv)";

constexpr const char* kSweepExamples = R"(Examples:
  weft tune sweep --launcher 'srun --mpi=pmix -N 4 --ntasks-per-node 8' > sweep.sh
  weft tune sweep -g 8 --collectives allreduce --protocols simple -b 1M -e 4G > sweep.sh)";

constexpr const char* kTableExamples = R"(Examples:
  weft tune table sweep.log                  the gains, and no file
  weft tune table 4.log 16.log 64.log        rules for every job of 4 to 64 nodes
  weft tune table *.json --min-gain 10 -o table.csv --force)";

using Text = const std::string&;

void add_size(CLI::App& app, const char* flags, std::uint64_t& value, std::string_view help) {
  const auto read = [=, &value](Text text) {
    value = parse_size(text).value_or(0);
    if (value == 0) throw CLI::ValidationError(flags, "give a size such as 8, 64K or 1G");
  };
  app.add_option_function<std::string>(flags, read, formatted("{} ({})", help, format_size(value)))
      ->type_name("SIZE");
}

template <class Enum>
Enum one_of(const char* flag, std::string_view text) {
  if (const auto value = tuner::named<Enum>(text)) return *value;
  throw CLI::ValidationError(flag, formatted("'{}' is none of {}", printable(text),
                                             joined(tuner::names_of(Enum{}), ", ")));
}

// Adds an option that replaces `values` with a comma-separated list of names. The help shows the
// present `values` as the default.
template <class Enum>
void add_list(CLI::App& app, const char* flag, std::vector<Enum>& values) {
  const auto read = [=, &values](Text text) {
    values.clear();
    for (const std::string_view name : split(text, ',')) {
      const auto value = one_of<Enum>(flag, name);
      if (std::ranges::count(values, value) == 0) values.push_back(value);
    }
  };
  std::vector<std::string_view> usual(values.size());
  std::ranges::transform(values, usual.begin(), tuner::name_of<Enum>);
  const std::string help =
      formatted("To try ({})", usual.empty() ? "those that are plausible" : joined(usual, ","));
  app.add_option_function<std::string>(flag, read, help)->type_name("LIST");
}

void add_flags(CLI::App& app, SweepArguments& arguments) {
  app.add_option("--launcher", arguments.launcher, "What starts the ranks, as for your job")
      ->type_name("COMMAND");
  app.add_option("--tests", arguments.tests, "Where all_reduce_perf is, if not on the PATH")
      ->type_name("FOLDER");
  add_number(app, "-g,--gpus", arguments.gpus, 1, 1024, "GPUs in each process");
  add_size(app, "-b,--minbytes", arguments.min_bytes, "Smallest size");
  add_size(app, "-e,--maxbytes", arguments.max_bytes, "Largest size");
  add_list(app, "--collectives", arguments.collectives);
  add_list(app, "--algorithms", arguments.algorithms);
  add_list(app, "--protocols", arguments.protocols);
  add_number(app, "--repeats", arguments.repeats, kMinRepeats, 100, "Runs of each choice");
  add_number(app, "--timeout", arguments.timeout_seconds, 1, 86'400, "Seconds allowed for a run");
}

void add_flags(CLI::App& app, LogArguments& arguments) {
  app.add_option("logs", arguments.paths, "Text or JSON from nccl-tests; - is standard input")
      ->required()
      ->type_name("LOG");
  app.add_option_function<std::string>(
         "--collective",
         [&](Text text) { arguments.collective = one_of<Collective>("--collective", text); },
         "Such as allreduce, for logs that do not say")
      ->type_name("NAME");
  add_number(app, "--ranks", arguments.ranks, 2, INT_MAX, "For a table with no list of ranks");
  add_number(app, "--nodes", arguments.nodes, 1, INT_MAX, "The nodes that those ranks were on");
  app.get_option("--ranks")->needs("--nodes");
  app.get_option("--nodes")->needs("--ranks");
}

void add_flags(CLI::App& app, TableArguments& arguments) {
  add_flags(app, arguments.logs);
  CLI::Option* output =
      app.add_option_function<std::string>(
             "-o,--output", [&](Text path) { arguments.output = path; }, "Write the table here")
          ->type_name("FILE");
  app.add_flag("--force", arguments.force, "Replace that file if it exists")->needs(output);
  add_number(app, "--min-gain", arguments.min_gain_percent, 0, 99,
             "Per cent of the time that a choice must save");
}

void add_flags(CLI::App& app, std::string& table) {
  app.add_option("table", table, "As for WEFT_TUNER_FILE")->required()->type_name("FILE");
}

template <class Arguments>
CLI::App* add(CLI::App& parent, const char* name, std::string (*function)(const Arguments&),
              Command& command, const char* help) {
  CLI::App* parser = parent.add_subcommand(name, help);
  const auto arguments = std::make_shared<Arguments>();
  add_flags(*parser, *arguments);
  parser->callback([=, &command] { command = [=] { return print(function(*arguments)); }; });
  return parser;
}

void add_default_table(CLI::App& parent, Command& command) {
  CLI::App* parser =
      parent.add_subcommand("default", "Print the default table of an instance type");
  const auto type = std::make_shared<std::string>();
  parser->add_option("type", *type, "By default, that of this machine")->type_name("TYPE");
  parser->callback([=, &command] { command = [=] { return print(default_table(*type)); }; });
  parser->footer("Example:\n  weft tune default p5en.48xlarge");
}

void add_subcommands(CLI::App& app, Command& command) {
  CLI::App& parent =
      *app.add_subcommand("tune", "Make a table for the tuner from nccl-tests' logs");
  add(parent, "sweep", sweep, command, "Print a script that times each algorithm and protocol")
      ->footer(kSweepExamples);
  add(parent, "table", make_table, command, "Show the gain at each size, and write the table")
      ->footer(kTableExamples);
  add(parent, "runs", list_runs, command, "Show how each run in the logs was read")
      ->footer("Example:\n  weft tune runs sweep.log");
  add(parent, "check", check_table, command, "Print a table as the tuner reads it")
      ->footer("Example:\n  weft tune check table.csv");
  add_default_table(parent, command);
  parent.require_subcommand(1);
  // The footer is set after the subcommands are added, because they would otherwise inherit it.
  parent.footer(kExamples);
}

}  // namespace
}  // namespace weft::tool::tune

void weft::tool::add_tune_command(CLI::App& app, Command& command) {
  tune::add_subcommands(app, command);
}
