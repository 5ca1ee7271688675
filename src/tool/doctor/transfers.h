// A real transfer on each rail: from a NIC to itself, and then round a ring of the nodes.
#pragma once

#include <chrono>

#include "tool/bench/team.h"
#include "tool/doctor/finding.h"

namespace weft::doctor {

struct Crew {
  bench::Team& team;
  bench::Watchdog& watchdog;
  std::vector<std::string> nodes;  // By rank.
  std::vector<int> ring;           // Ranks, with those of one host apart.
};

// Every rank calls it. What holds of this node goes in `own`, and all get the same `shared`.
void check_transfers(Crew& crew, const std::string& library, const std::vector<std::string>& rails,
                     std::chrono::seconds patience, Findings& own, Findings& shared);

}  // namespace weft::doctor
