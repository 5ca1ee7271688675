// Compares forced choices of algorithm and protocol with NCCL's own, and derives the tuner's rules
// from the result.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tool/tune/runs.h"
#include "tuner/table/table.h"

namespace weft::tool::tune {

// The result, at one size, of the runs that were forced to use one algorithm and protocol.
struct Candidate {
  Choice choice;
  double microseconds;
  // The share of the time of NCCL's own choice that this choice saves. It is negative if this
  // choice is slower.
  double gain;
  // The gain that a choice no faster than NCCL's own would show by chance once in a thousand
  // comparisons.
  double noise;
  // True if the gain is above the noise and at least --min-gain.
  bool wins;
};

struct Comparison {
  std::uint64_t bytes;
  double default_microseconds;
  // The forced choices that have enough runs at this size, with the fastest first.
  std::vector<Candidate> candidates;
};

// The comparisons for one collective, on one number of nodes and ranks.
struct Study {
  Collective collective;
  int nodes, ranks;
  std::string conditions;
  // One comparison for each size, in ascending order of size.
  std::vector<Comparison> sizes;
  std::vector<std::string> notes;
};

// Groups `runs` into studies. `min_gain` is the share of the time that a choice must save. Throws
// SetupError if runs that would be compared were made under different conditions.
std::vector<Study> study(const std::vector<Run>& runs, double min_gain);

// Estimates the study of a job of `nodes` nodes, which lies between those of `fewer` and `more`. A
// choice wins there if it won in either of them, and its interpolated gain reaches `min_gain`.
Study interpolate(const Study& fewer, const Study& more, double nodes, double min_gain);

// Returns the rules for the measured jobs, and for the numbers of nodes between jobs that have the
// same ranks on each node.
tuner::Table rules_from(const std::vector<Study>& studies, double min_gain);

std::string describe_runs(const std::vector<Run>& runs);
std::string describe_left_out(const std::vector<Run>& runs);
std::string describe_gains(const std::vector<Study>& studies);

}  // namespace weft::tool::tune
