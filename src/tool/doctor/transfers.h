// The checks of `weft doctor` that move data on each rail: from a NIC to itself, and then round a
// ring of the nodes.
#pragma once

#include <chrono>

#include "tool/bench/bootstrap.h"
#include "tool/doctor/checks.h"
#include "tool/doctor/finding.h"

namespace weft::tool::doctor {

struct Cluster {
  bench::Bootstrap& bootstrap;
  bench::Watchdog& watchdog;
  // The name under which each rank appears in the findings, indexed by rank.
  std::vector<std::string> nodes;
  // All the ranks, in the order in which each sends to the next. Ranks of one host are kept apart
  // where possible, so that transfers cross the network.
  std::vector<int> ring;
  // The host name of each rank, indexed by rank.
  std::vector<std::string> hosts;
};

// Tests and measures each of `rails`, and must be called by every rank. Findings about this node
// are added to `own`. Findings about the network or about rates are added to `shared`, and are the
// same on every rank.
void check_transfers(Cluster& cluster, const std::string& library, const std::vector<Rail>& rails,
                     std::chrono::seconds timeout, Findings& own, Findings& shared);

}  // namespace weft::tool::doctor
