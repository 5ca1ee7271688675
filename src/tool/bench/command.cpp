// The flags and the help of `weft bench`.
#include <memory>

#include "tool/bench/arguments.h"
#include "tool/bench/run.h"
#include "tool/command_line.h"

namespace weft::tool {
namespace {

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

}  // namespace

void add_bench_command(CLI::App& app, Command& command) {
  const auto arguments = std::make_shared<bench::Arguments>();
  CLI::App* parser =
      app.add_subcommand("bench", "Measure and check any NCCL net plugin, without NCCL");
  parser->footer(kBenchExamples);
  parser->add_option("mode", arguments->mode, "One of the modes below")->required()->type_name("");
  const auto add = [&](const char* names, const char* kind, bench::Arguments::Flag& flag,
                       const char* help) {
    parser
        ->add_option_function<std::string>(
            names, [&flag](const std::string& text) { flag = text; }, help)
        ->type_name(kind);
  };
  add("-b,--minbytes", "SIZE", arguments->min_bytes, "Smallest size, such as 8 or 64K");
  add("-e,--maxbytes", "SIZE", arguments->max_bytes, "Largest size, such as 128M");
  add("-f,--stepfactor", "N", arguments->factor, "Factor between sizes (2)");
  add("-n,--iters", "N", arguments->iterations, "Timed iterations at each size");
  add("-w,--warmup_iters", "N", arguments->warmup, "Untimed iterations before those");
  add("--soak", "SECONDS", arguments->soak, "Repeat a collective for this long, checking each one");
  add("--depth", "N", arguments->depth, "Receives in flight on a connection (8), or puts (32)");
  add("--connections", "N", arguments->connections, "For rate and bandwidth (1), or connect (256)");
  add("--idle", "N", arguments->idle, "More of them, which are opened and left unused (0)");
  add("--group", "N", arguments->group, "Messages in a receive, for rate and bandwidth (1)");
  add("--plugin", "PATH", arguments->plugin, "The library to load (Weft's own)");
  add("--abi", "N", arguments->abi,
      "Its net version, 6 to 12; for put, GIN or RMA, 11 to 16 (newest)");
  add("--device", "N", arguments->device, "Its device (0)");
  add("--memory", "KIND", arguments->memory, "Where the buffers are: host or gpu (host)");
  parser->add_flag("--floor", arguments->bare_libfabric,
                   "Run latency, rate, bandwidth or put on bare libfabric");
  add("--ranks", "N", arguments->ranks, "Ranks to start here, without a launcher (2)");
  add("--root", "HOST:PORT", arguments->root, "Where rank 0 listens, with a launcher");
  add("--run-id", "TEXT", arguments->run_id,
      "Rank 0 takes only ranks with this ID (the launcher's)");
  add("--timeout", "SECONDS", arguments->timeout, "Give up after this long without progress (60)");
  add("--arrivals", "FILE", arguments->arrivals, "For bandwidth: when each receive finished");
  parser->add_flag("--json", arguments->json, "Print one JSON document in place of the table");
  parser->callback([=, &command] {
    command = [=] {
      return bench::run(bench::interpret(*arguments)) ? EXIT_SUCCESS : EXIT_FAILURE;
    };
  });
}

}  // namespace weft::tool
