// Starts or joins the ranks of `weft bench`, and runs the chosen mode on each.
#include "tool/bench/run.h"

#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "common/format.h"
#include "tool/bench/collective.h"
#include "tool/bench/connect.h"
#include "tool/bench/launcher.h"
#include "tool/bench/local_ranks.h"
#include "tool/bench/pair.h"
#include "tool/bench/rendezvous.h"

namespace weft::bench {
namespace {

constexpr int kDefaultRanks = 2;

void measure(Job& job) {
  const Mode mode = job.options.mode;
  if (mode == Mode::connect) {
    const Net net(job);
    job.report.begin(net.transport());
    measure_connect(job, net);
  } else if (is_collective(mode)) {
    const Net net(job);
    const auto collective =
        (mode == Mode::all_reduce ? make_all_reduce : make_all_to_all)(job, net);
    job.report.begin(net.transport());
    measure_collective(job, *collective);
    job.watchdog.expect("the plugin to close");
  } else {
    const auto through_plugin = mode == Mode::put ? make_put_pair : make_plugin_pair;
    const auto pair = (job.options.bare_libfabric ? make_libfabric_pair : through_plugin)(job);
    job.report.begin(pair->transport());
    measure_pair(job, *pair);
    job.watchdog.expect("the connections to close");
  }
}

// Runs one rank, and returns true if it finished with no wrong value. `connect_ranks` returns the
// rank's sockets to the other ranks.
bool run_rank(const Options& options, int rank, int ranks,
              const std::function<std::vector<Socket>(Watchdog&)>& connect_ranks) {
  Watchdog watchdog(rank, options.timeout_seconds);
  // `bootstrap` is declared outside the try block so that its sockets stay open until the catch
  // block has printed this rank's error. The cause then appears before the other ranks report that
  // this rank has left.
  std::optional<Bootstrap> bootstrap;
  try {
    bootstrap.emplace(rank, ranks, connect_ranks(watchdog), watchdog);
    Backoff backoff(*bootstrap, watchdog);
    const auto report = (options.json ? make_json_report : make_text_report)(options, rank, ranks);
    Job job{options, *bootstrap, watchdog, backoff, *report};
    measure(job);
    report->end();
    if (rank == 0 && report->wrong() > 0) {
      std::cerr << formatted("weft bench: {} wrong value(s) arrived\n", report->wrong());
    }
    bootstrap->final_barrier();
    return report->wrong() == 0;
  } catch (const std::exception& error) {
    std::cerr << formatted("weft bench: rank {}: {}\n", rank, error.what());
    return false;
  }
}

std::size_t buffer_bytes_per_rank(const Options& options) {
  if (options.mode == Mode::connect) return 0;
  if (is_collective(options.mode)) return 2 * (options.max_bytes + options.depth * kChunkBytes);
  return SlotLayout(options).bytes() * (options.mode == Mode::latency ? 2 : 1);
}

void check_scale(const Options& options, int ranks, int ranks_on_this_host) {
  if (!is_collective(options.mode) && ranks != 2) {
    throw UsageError(
        formatted("{} runs between exactly 2 ranks, not {}", name_of(options.mode), ranks));
  }
  const std::size_t needed = buffer_bytes_per_rank(options) * ranks_on_this_host;
  const std::size_t present = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (needed > present) {
    throw UsageError(formatted(
        "the buffers need {} MiB, but this host has {} MiB: lower -e, or the number of ranks or "
        "of messages in flight",
        needed >> 20, present >> 20));
  }
}

// Raises the limit on open files, because rank 0 holds a socket for each rank, and some plugins
// hold one for each connection.
void allow_most_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::string locate_plugin(const std::string& given) {
  if (given.empty()) return find_own_plugin();
  // A file that exists is given by its absolute path, because dlopen does not look for a bare name
  // in the current folder.
  return std::filesystem::exists(given)
             ? std::filesystem::absolute(given).lexically_normal().string()
             : given;
}

}  // namespace

bool run(Options options) {
  const std::optional<Placement> placement =
      find_placement(process_variable, options.root, options.run_id);
  const int ranks = placement ? placement->size : options.ranks.value_or(kDefaultRanks);
  if (options.ranks && *options.ranks != ranks) {
    throw UsageError(formatted("--ranks is {}, but the launcher started {}: leave --ranks out",
                               *options.ranks, ranks));
  }
  check_scale(options, ranks, placement ? 1 : ranks);
  if (!options.bare_libfabric) options.plugin = locate_plugin(options.plugin);
  allow_most_descriptors();
  // By default Weft does not offer RMA on a host that has a GPU whose memory it cannot reach. The
  // benchmark can still put to host memory on such a host, so it asks for RMA unless the user has
  // set WEFT_RMA.
  if (options.mode == Mode::put) setenv("WEFT_RMA", "yes", 0);

  if (placement) {
    return run_rank(options, placement->rank, ranks, [&](Watchdog& watchdog) {
      return rendezvous(*placement, workload_of(options), watchdog);
    });
  }
  if (!process_variable("NCCL_SOCKET_IFNAME") &&
      (options.bare_libfabric || !process_variable("WEFT_RAILS"))) {
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  }
  return run_local_ranks(ranks, [&](int rank, std::vector<Socket> sockets) {
    const bool passed =
        run_rank(options, rank, ranks, [&](Watchdog&) { return std::move(sockets); });
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
  });
}

}  // namespace weft::bench
