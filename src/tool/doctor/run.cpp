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
#include "tool/doctor/probe.h"
#include "tool/doctor/transfers.h"
#include "tool/output/terminal.h"
#include "topology/host.h"

namespace weft::doctor {
namespace {

constexpr double kSecondsForAStep = 60;

Crew muster(bench::Team& team, bench::Watchdog& watchdog) {
  Crew crew{team, watchdog,
            team.exchange(std::vector(team.size(), printable(topology::host_name()))),
            std::vector<int>(team.size())};
  std::map<std::string, int> ranks_on;
  std::vector<int> local_rank;
  local_rank.reserve(crew.nodes.size());
  for (const std::string& host : crew.nodes) local_rank.push_back(ranks_on[host]++);
  std::iota(crew.ring.begin(), crew.ring.end(), 0);
  std::ranges::stable_sort(crew.ring, {}, [&](int rank) { return local_rank[rank]; });
  for (int rank = 0; std::string & node : crew.nodes) {
    if (ranks_on[node] > 1) node += formatted(" (rank {})", rank);
    ++rank;
  }
  return crew;
}

// With the job's own settings and all its devices, which the rails one by one would not show.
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

Findings examine(const Options& options, Crew& crew) {
  Findings own, shared;
  crew.watchdog.expect("the plugin to load");
  const std::optional<Settings> settings = check_settings(own);
  std::string library = check_plugin(own);
  crew.watchdog.expect("libfabric to list its devices");
  std::vector<std::string> rails;
  if (settings) rails = check_host(*settings, !options.no_gpu, own);
  crew.watchdog.expect("the plugin to start");
  if (!rails.empty() && !starts(library, own)) rails.clear();
  check_transfers(crew, library, rails, std::chrono::seconds(options.timeout_seconds), own, shared);
  if (crew.team.size() == 1) return own;

  std::vector<std::string> to_each(crew.team.size());
  to_each.front() = own.to_json();
  const std::vector<std::string> reports = crew.team.exchange(std::move(to_each));
  Findings all;
  for (int rank = 0; crew.team.rank() == 0 && rank < crew.team.size(); ++rank)
    all.merge(reports[rank], crew.nodes[rank]);
  all.append(shared);
  return all;
}

}  // namespace

bool run(const Options& options) {
  const auto placement =
      options.local ? std::nullopt : bench::find_placement(bench::process_variable, options.root);
  const int rank = placement ? placement->rank : 0, ranks = placement ? placement->size : 1;
  bench::Watchdog watchdog(rank, kSecondsForAStep + static_cast<double>(options.timeout_seconds),
                           "doctor");
  bench::Team team(
      rank, ranks,
      placement ? bench::rendezvous(*placement, "doctor", watchdog) : std::vector<bench::Socket>(1),
      watchdog);
  Crew crew = muster(team, watchdog);
  const Findings findings = examine(options, crew);
  terminal::show_progress();
  if (rank == 0)
    std::cout << (options.json ? findings.to_json() : findings.to_text(ranks)) << std::flush;
  const bool well = std::cout && findings.count(Verdict::failure) == 0 &&
                    (!options.strict || findings.count(Verdict::warning) == 0);
  const bool all_well = team.gather(std::uint8_t{well}).front() != 0;
  team.disband();
  return all_well;
}

}  // namespace weft::doctor
