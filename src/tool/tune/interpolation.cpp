// Estimates the gains in a job whose number of nodes lies between two that were measured.
#include <algorithm>
#include <cmath>

#include "tool/tune/study.h"

namespace weft::tool::tune {
namespace {

// Returns the comparison at the size nearest to `bytes`, or null if none is near. nccl-tests rounds
// a size to suit the number of ranks, so two jobs may not have measured quite the same sizes.
const Comparison* comparison_near(const Study& study, std::uint64_t bytes) {
  const auto distance = [&](const Comparison& size) {
    return std::abs(std::log2(static_cast<double>(size.bytes) / static_cast<double>(bytes)));
  };
  const auto nearest = std::ranges::min_element(study.sizes, {}, distance);
  return nearest != study.sizes.end() && distance(*nearest) < 0.5 ? &*nearest : nullptr;
}

}  // namespace

Study interpolate(const Study& fewer, const Study& more, double nodes, double min_gain) {
  const double share =
      std::log(nodes / fewer.nodes) / std::log(static_cast<double>(more.nodes) / fewer.nodes);
  Study between{.collective = fewer.collective};
  for (const Comparison& low : fewer.sizes) {
    Comparison& size = between.sizes.emplace_back(Comparison{low.bytes});
    const Comparison* high = comparison_near(more, low.bytes);
    if (!high) continue;
    for (const Candidate& one : low.candidates) {
      const auto other = std::ranges::find(high->candidates, one.choice, &Candidate::choice);
      if (other == high->candidates.end()) continue;
      // The ratio of a choice's time to NCCL's is interpolated on logarithmic scales.
      const double gain =
          -std::expm1(std::lerp(std::log1p(-one.gain), std::log1p(-other->gain), share));
      size.candidates.push_back(
          {.choice = one.choice,
           .gain = gain,
           .wins = (one.wins || other->wins) && gain > 0 && gain >= min_gain});
    }
    std::ranges::stable_sort(size.candidates, std::greater(), &Candidate::gain);
  }
  return between;
}

}  // namespace weft::tool::tune
