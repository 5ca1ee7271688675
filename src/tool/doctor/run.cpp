// Runs the checks of `weft doctor` in order on each rank, and gathers the findings at rank 0.
#include "tool/doctor/run.h"

#include <algorithm>
#include <cstring>
#include <iostream>
#include <map>
#include <numeric>

#include "common/format.h"
#include "common/text.h"
#include "tool/bench/net.h"
#include "tool/bench/rendezvous.h"
#include "tool/doctor/checks.h"
#include "tool/doctor/differences.h"
#include "tool/doctor/probe.h"
#include "tool/doctor/transfers.h"
#include "tool/output/terminal.h"
#include "topology/host.h"

namespace weft::tool::doctor {
namespace {

// The time that any one check may take, on top of --timeout, before the watchdog ends the process.
constexpr double kSecondsForAStep = 60;

// Exchanges host names among the ranks, and orders the ranks into a ring. Every rank must call it.
Cluster discover_cluster(bench::Bootstrap& bootstrap, bench::Watchdog& watchdog) {
  Cluster cluster{
      bootstrap, watchdog,
      bootstrap.exchange(std::vector(bootstrap.size(), printable(topology::host_name()))),
      std::vector<int>(bootstrap.size())};
  cluster.hosts = cluster.nodes;
  std::map<std::string, int> ranks_on;
  std::vector<int> local_rank;
  local_rank.reserve(cluster.nodes.size());
  for (const std::string& host : cluster.nodes) local_rank.push_back(ranks_on[host]++);
  std::iota(cluster.ring.begin(), cluster.ring.end(), 0);
  std::ranges::stable_sort(cluster.ring, {}, [&](int rank) { return local_rank[rank]; });
  for (int rank = 0; std::string & node : cluster.nodes) {
    if (ranks_on[node] > 1) node += formatted(" (rank {})", rank);
    ++rank;
  }
  return cluster;
}

// Returns whether the plugin starts with the job's own settings and all of its devices, which
// testing the rails one at a time would not show. `library` is empty if NCCL would not load Weft,
// and is then set to the path of the plugin that was installed with this program.
bool starts(std::string& library, Findings& findings) {
  try {
    if (library.empty()) library = bench::find_own_plugin();
    Probe(library).listen();
    findings.ok("start", "the plugin starts, and opens endpoints");
    return true;
  } catch (const bench::UsageError&) {
    findings.fail("start", "libnccl-net-weft.so is not installed with this program",
                  "install Weft whole");
  } catch (const std::runtime_error& error) {
    findings.fail("start", error.what(),
                  std::strstr(error.what(), "Remedy") ? "" : "install Weft again");
  }
  return false;
}

// Runs every check. Rank 0 gets the findings of all ranks. In a run with several ranks, the others
// get only the findings about the network.
Findings examine(const Options& options, Cluster& cluster) {
  Findings own, shared;
  cluster.watchdog.expect("the plugin to load");
  const std::optional<Settings> settings = check_settings(own);
  std::string library = check_plugin(own);
  const std::string tuning = check_tuner(own);
  if (cluster.bootstrap.size() > 1)
    check_differences(cluster, collect_facts(tuning, !options.no_gpu), shared);
  cluster.watchdog.expect("libfabric to list its devices");
  std::vector<Rail> rails;
  if (settings) rails = check_host(*settings, !options.no_gpu, own);
  cluster.watchdog.expect("the plugin to start");
  if (!rails.empty() && !starts(library, own)) rails.clear();
  check_transfers(cluster, library, rails, std::chrono::seconds(options.timeout_seconds), own,
                  shared);
  if (cluster.bootstrap.size() == 1) {
    own.append(shared);
    return own;
  }

  std::vector<std::string> to_each(cluster.bootstrap.size());
  to_each.front() = own.to_json();
  const std::vector<std::string> reports = cluster.bootstrap.exchange(std::move(to_each));
  Findings all;
  for (int rank = 0; cluster.bootstrap.rank() == 0 && rank < cluster.bootstrap.size(); ++rank)
    all.merge(reports[rank], cluster.nodes[rank]);
  all.append(shared);
  return all;
}

}  // namespace

bool run(const Options& options) {
  const auto placement =
      options.local ? std::nullopt
                    : bench::find_placement(bench::process_variable, options.root, options.run_id);
  const int rank = placement ? placement->rank : 0, ranks = placement ? placement->size : 1;
  bench::Watchdog watchdog(rank, kSecondsForAStep + static_cast<double>(options.timeout_seconds),
                           "doctor");
  bench::Bootstrap bootstrap(
      rank, ranks,
      placement ? bench::rendezvous(*placement, "doctor", watchdog) : std::vector<bench::Socket>(1),
      watchdog);
  Cluster cluster = discover_cluster(bootstrap, watchdog);
  const Findings findings = examine(options, cluster);
  output::show_progress();
  if (rank == 0)
    std::cout << (options.json ? findings.to_json() : findings.to_text(ranks)) << std::flush;
  const bool well = std::cout && findings.count(Verdict::failure) == 0 &&
                    (!options.strict || findings.count(Verdict::warning) == 0);
  const bool all_well = bootstrap.gather(std::uint8_t{well}).front() != 0;
  bootstrap.final_barrier();
  return all_well;
}

}  // namespace weft::tool::doctor
