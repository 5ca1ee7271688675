// The weft command: its subcommands, their flags and the exit status.
#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "common/quantity.h"
#include "common/settings/ofi_settings.h"
#include "common/settings/settings.h"
#include "tool/arguments.h"
#include "tool/bench/run.h"
#include "tool/bench_arguments.h"
#include "tool/manual.h"
#include "tool/operator_commands.h"
#include "tool/topo/topo.h"
#include "tool/trace/trace.h"
#include "tool/tune_arguments.h"

namespace weft::cli {
namespace {

constexpr int kExitUsage = 2;

constexpr const char* kExamples = R"(Examples:
  weft doctor               whether this node is fit to run, and if not why
  weft top                  what a running job's rails carry
  weft bench all-reduce     a checked all-reduce between two ranks on this host
  weft bench --help         the other modes, and their flags
  weft topo                 the NICs, grouped into devices beside their GPUs
  weft trace *.sqlite       where the time went, from reports of Nsight Systems
  weft tune --help          how to make a table for the tuner
  weft settings             the WEFT_ variables as the plugin would read them)";

constexpr const char* kBenchExamples = R"(Modes:
  all-reduce   ring sum of floats, with the table of all_reduce_perf
  all-to-all   every rank sends a share to every other
  latency      ping-pong between two ranks
  rate         a stream of small messages between two ranks
  bandwidth    a stream of large messages between two ranks
  connect      time and memory to open many connections between two ranks
  put          a stream of one-sided puts between two ranks, each with a signal

Examples:
  weft bench all-reduce --ranks 4 -b 8 -e 128M -f 2
  weft bench bandwidth -b 1M -e 1M --floor
  weft bench rate --connections 16 --plugin /opt/other/libnccl-net.so --json
  mpirun -n 2 -H node1,node2 weft bench latency --root node1:29600)";

constexpr const char* kTopoExamples = R"(Examples:
  weft topo                 this machine, with WEFT_RAILS and FI_PROVIDER as they are set
  weft topo --input node.xml
                            another machine, on which `lstopo node.xml` was run
  weft topo --json | jq '.devices[] | {rails, gpus}'
  weft topo --nccl > topology.xml
                            a starting point for an NCCL_TOPO_FILE of your own)";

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

CLI::App* add_trace(CLI::App& app, TraceArguments& arguments) {
  CLI::App* trace =
      app.add_subcommand("trace", "Say where the time went, from Nsight Systems' exports");
  trace->footer(kTraceExamples);
  trace->add_option("reports", arguments.reports, "SQLite exports, from one or more ranks")
      ->required()
      ->type_name("REPORT.sqlite");
  trace
      ->add_option_function<std::string>(
          "--top",
          [&](const std::string& text) {
            const auto count = parse_count(text);
            if (count.value_or(0) == 0)
              throw CLI::ValidationError("--top", "give a whole number from 1 up");
            arguments.top = *count;
          },
          "Entries in each list (10)")
      ->type_name("N");
  trace->add_flag("--json", arguments.json, "Print JSON, with every pair of ranks");
  return trace;
}

std::string trace(const TraceArguments& arguments) {
  const auto breakdown =
      analysis::break_down(analysis::read_reports(arguments.reports), arguments.top);
  return arguments.json ? to_json(breakdown) : to_text(breakdown, arguments.top);
}

CLI::App* add_topo(CLI::App& app, TopoArguments& arguments) {
  CLI::App* topo = app.add_subcommand("topo", "Draw the devices that the NICs are grouped into");
  topo->footer(kTopoExamples);
  topo->add_option_function<std::string>(
          "-i,--input", [&](const std::string& path) { arguments.input = path; },
          "XML from lstopo, in place of this machine; - is standard input")
      ->type_name("FILE");
  topo->add_option_function<std::string>(
          "--instance-type", [&](const std::string& type) { arguments.instance_type = type; },
          "Such as p4d.24xlarge, for a file that does not say")
      ->type_name("TYPE");
  CLI::Option* json =
      topo->add_flag("--json", arguments.json, "Print JSON in place of the drawing");
  topo->add_flag("--nccl", arguments.nccl, "Print the topology file that NCCL is given")
      ->excludes(json);
  return topo;
}

CLI::App* add_bench(CLI::App& app, BenchArguments& arguments) {
  CLI::App* bench =
      app.add_subcommand("bench", "Measure and check any NCCL net plugin, without NCCL");
  bench->footer(kBenchExamples);
  bench->add_option("mode", arguments.mode, "One of the modes below")->required()->type_name("");
  const auto add = [&](const char* names, const char* kind, BenchArguments::Flag& flag,
                       const char* help) {
    bench
        ->add_option_function<std::string>(
            names, [&flag](const std::string& text) { flag = text; }, help)
        ->type_name(kind);
  };
  add("-b,--minbytes", "SIZE", arguments.min_bytes, "Smallest size, such as 8 or 64K");
  add("-e,--maxbytes", "SIZE", arguments.max_bytes, "Largest size, such as 128M");
  add("-f,--stepfactor", "N", arguments.factor, "Factor between sizes (2)");
  add("-n,--iters", "N", arguments.iterations, "Timed iterations at each size");
  add("-w,--warmup_iters", "N", arguments.warmup, "Untimed iterations before those");
  add("--soak", "SECONDS", arguments.soak, "Repeat a collective for this long, checking each one");
  add("--depth", "N", arguments.depth, "Receives in flight on a connection (8), or puts (32)");
  add("--connections", "N", arguments.connections, "For rate and bandwidth (1), or connect (256)");
  add("--idle", "N", arguments.idle, "More of them, which are opened and left unused (0)");
  add("--group", "N", arguments.group, "Messages in a receive, for rate and bandwidth (1)");
  add("--plugin", "PATH", arguments.plugin, "The library to load (Weft's own)");
  add("--abi", "N", arguments.abi,
      "Its net version, 6 to 12; for put, GIN or RMA, 11 to 16 (newest)");
  add("--device", "N", arguments.device, "Its device (0)");
  add("--memory", "KIND", arguments.memory, "Where the buffers are: host or gpu (host)");
  bench->add_flag("--floor", arguments.floor,
                  "Run latency, rate, bandwidth or put on bare libfabric");
  add("--ranks", "N", arguments.ranks, "Ranks to start here, without a launcher (2)");
  add("--root", "HOST:PORT", arguments.root, "Where rank 0 listens, with a launcher");
  add("--timeout", "SECONDS", arguments.timeout, "Give up after this long without progress (60)");
  add("--arrivals", "FILE", arguments.arrivals, "For bandwidth: when each receive finished");
  bench->add_flag("--json", arguments.json, "Print one JSON document in place of the table");
  return bench;
}

constexpr const char* kSettingsExamples = R"(Examples:
  weft settings             with what becomes of any OFI_NCCL_ variable
  WEFT_EAGER_MAX=4K weft settings)";

struct ManualWanted {
  const CLI::App& command;
};

void add_usual_flags(CLI::App& command, const CLI::App& page) {
  command.set_version_flag("--version", "weft " PACKAGE_VERSION);
  // As for --help, the rest of the line is then not checked.
  command.add_flag_callback("--man", [&page] { throw ManualWanted{page}; }, "Print the man page");
  for (CLI::App* part : command.get_subcommands({}))
    add_usual_flags(*part, command.get_parent() ? page : *part);
}

int run(int argc, char** argv, std::string& name) {
  CLI::App app("Tools for Weft, an NCCL network plugin over libfabric", "weft");
  app.require_subcommand(0, 1);

  Command command;
  add_operator_commands(app, command);
  BenchArguments arguments;
  const CLI::App* bench = add_bench(app, arguments);
  TopoArguments topo_arguments;
  const CLI::App* topo_command = add_topo(app, topo_arguments);
  TraceArguments trace_arguments;
  const CLI::App* trace_command = add_trace(app, trace_arguments);
  tune::Action tune_action;
  tune::add_commands(app, tune_action);
  bool markdown = false, ofi = false;
  CLI::App* settings = app.add_subcommand("settings", "Print the plugin's current settings");
  settings->add_flag("--markdown", markdown, "Print the reference page instead");
  settings->add_flag("--ofi", ofi, "Print the table of aws-ofi-nccl's settings instead");
  settings->footer(kSettingsExamples);
  add_usual_flags(app, app);
  app.footer(kExamples);  // Set last, or the subcommands would inherit it.

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kExitUsage;
  } catch (const ManualWanted& wanted) {
    return print(manual(wanted.command));
  }
  if (command) name = app.get_subcommands().front()->get_name();
  if (command) return command();
  if (bench->parsed()) return bench::run(interpret(arguments)) ? EXIT_SUCCESS : EXIT_FAILURE;
  if (topo_command->parsed()) return print(topo(topo_arguments));
  if (trace_command->parsed()) return print(trace(trace_arguments));
  if (tune_action) return print(tune_action());
  if (ofi) return print(ofi_settings_reference());
  if (settings->parsed()) return print(markdown ? settings_reference() : describe_settings());
  std::cerr << app.help();
  return kExitUsage;
}

}  // namespace
}  // namespace weft::cli

int main(int argc, char** argv) {
  std::string command = "bench";  // Whose usage errors these are.
  try {
    return weft::cli::run(argc, argv, command);
  } catch (const weft::bench::UsageError& error) {
    std::fprintf(stderr, "weft %s: %s\n", command.c_str(), error.what());
    return weft::cli::kExitUsage;
  } catch (const std::exception& error) {
    weft::terminal::show_progress();
    std::fprintf(stderr, "weft: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
