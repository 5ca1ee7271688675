// A real transfer on each rail: from a NIC to itself, and then round a ring of the nodes.
#pragma once

#include <chrono>

#include "tool/bench/bootstrap.h"
#include "tool/doctor/finding.h"

namespace weft::tool::doctor {

struct Cluster {
  bench::Bootstrap& bootstrap;
  bench::Watchdog& watchdog;
  std::vector<std::string> nodes;  // By rank.
  std::vector<int> ring;           // Ranks, with those of one host apart.
};

// Every rank calls it. What holds of this node goes in `own`, and all get the same `shared`.
void check_transfers(Cluster& cluster, const std::string& library, const std::vector<std::string>& rails,
                     std::chrono::seconds timeout, Findings& own, Findings& shared);

}  // namespace weft::tool::doctor
