// Reads from NCCL's costs what NCCL does not tell a tuner.
#include "tuner/costs.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

namespace weft::tuner {
namespace {

constexpr float kUnavailable = std::numeric_limits<float>::infinity();
constexpr int kRing = static_cast<int>(Algorithm::ring);

// NCCL keeps its rings for 8-bit floats in a communicator of up to this many ranks.
constexpr std::size_t kLongestPreciseRing = 8;

// Returns the most that NCCL's model can charge for its cheapest ring, in microseconds, if the
// cheapest other algorithm costs `other`. The model adds a time for the bytes, which is alike for
// all algorithms, to a latency, which only for a ring grows in proportion to the communicator.
double most_for_a_ring(double other, double ranks, double nodes, int pipelined) {
  // No algorithm has more than this many times the bandwidth of a ring.
  constexpr double kBandwidthRatio = 32;
  // One step of a ring takes less than this many microseconds, between nodes and within one.
  constexpr double kStepBetweenNodes = 300, kStepWithinNode = 20;
  // The first bound on the latency is absolute, and is the closer one for large messages. The
  // second compares a ring's steps with a tree's depth, and is the closer one for small messages.
  // NCCL counts a ring's latency for each operation of a group, and that of other algorithms for as
  // few as each tenth.
  const double by_steps =
      2 * (nodes * kStepBetweenNodes + ranks * kStepWithinNode) * std::max(pipelined, 1);
  const double by_depth = 1.5 * other * (nodes + ranks / 2) / std::max(std::log2(nodes), 1.0) *
                          std::clamp(pipelined, 1, 10);
  return kBandwidthRatio * other + std::min(by_steps, by_depth);
}

}  // namespace

float Costs::least_cost(int algorithm) const {
  float least = kUnavailable;
  for (const float cost : std::span(cell({static_cast<Algorithm>(algorithm), {}}), protocols_)) {
    if (cost >= 0) least = std::min(least, cost);
  }
  return least;
}

std::optional<Algorithm> Costs::cheapest_algorithm() const {
  std::optional<Algorithm> cheapest;
  float least = kUnavailable;
  for (int algorithm = 0; algorithm < algorithms_; ++algorithm) {
    if (least_cost(algorithm) >= least) continue;
    least = least_cost(algorithm);
    cheapest = static_cast<Algorithm>(algorithm);
  }
  return cheapest;
}

// A tuner is not told the data type. For 8-bit floats, NCCL multiplies the cost of every ring by
// 1,024, which is more than its model could ever put between a ring and another algorithm.
bool Costs::avoids_rings(std::size_t ranks, std::size_t nodes, int pipelined) const {
  if (ranks <= kLongestPreciseRing || algorithms_ <= kRing) return false;
  float other = kUnavailable;
  for (int algorithm = 0; algorithm < algorithms_; ++algorithm) {
    if (algorithm != kRing) other = std::min(other, least_cost(algorithm));
  }
  if (other == kUnavailable) return false;
  // The factor is plain to see on a ring that is ruled out, whose cost would otherwise be -1.
  const std::span rings(cell({Algorithm::ring, {}}), protocols_);
  if (std::ranges::any_of(rings, [](float cost) { return cost < -1; })) return true;
  return least_cost(kRing) >
         most_for_a_ring(other, static_cast<double>(ranks), static_cast<double>(nodes), pipelined);
}

}  // namespace weft::tuner
