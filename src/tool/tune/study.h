// Forced choices beside NCCL's own, and the rules that follow from them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tool/tune/runs.h"
#include "tuner/table/table.h"

namespace weft::tool::tune {

struct Candidate {
  Choice choice;
  double microseconds;
  double gain;   // The share of NCCL's time that it saves. Negative if it is slower.
  double noise;  // The gain that chance would reach once in a thousand times.
  bool wins;
};

struct Comparison {
  std::uint64_t bytes;
  double default_microseconds;
  std::vector<Candidate> candidates;  // Fastest first.
};

// One collective on one shape of communicator.
struct Study {
  Collective collective;
  int nodes, ranks;
  std::string conditions;
  std::vector<Comparison> sizes;  // Ascending.
  std::vector<std::string> notes;
};

// Throws SetupError if runs that would be compared were made under different conditions.
std::vector<Study> study(const std::vector<Run>& runs, double min_gain);

tuner::Table rules_from(const std::vector<Study>& studies);

std::string describe_runs(const std::vector<Run>& runs);
std::string describe_left_out(const std::vector<Run>& runs);
std::string describe_gains(const std::vector<Study>& studies);

}  // namespace weft::tool::tune
