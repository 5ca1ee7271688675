// Turns the choices that beat NCCL's own at the measured sizes into the tuner's rules, which cover
// ranges of sizes.
#include <algorithm>
#include <cmath>

#include "tool/tune/study.h"

namespace weft::tool::tune {
namespace {

// `winner` beat NCCL's own choice at the size of `here`, and `neighbour` is the next measured size
// above or below. Returns how far towards that size the winner's rule extends. The limit is half
// way on a logarithmic scale, but at most a factor of two away, and not past the size at which the
// interpolated gain falls to zero. If the winner was not measured at `neighbour`, the rule does not
// extend at all.
std::uint64_t reach(const Comparison& here, const Candidate& winner, const Comparison& neighbour) {
  const auto there = std::ranges::find(neighbour.candidates, winner.choice, &Candidate::choice);
  if (there == neighbour.candidates.end()) return here.bytes;
  const double lead = -std::log1p(-winner.gain), lead_there = -std::log1p(-there->gain);
  const double share = lead_there < -lead ? lead / (lead - lead_there) : 0.5;

  // The border is always computed from the lower of the two sizes, so that the calls for both sizes
  // round it alike, and their rules leave no gap and do not overlap at a shared border.
  const bool upward = neighbour.bytes > here.bytes;
  const auto [low, high] = std::minmax(here.bytes, neighbour.bytes);
  const auto start = static_cast<long double>(low);
  const long double border = start * std::pow(high / start, upward ? share : 1 - share);
  const auto last_below = std::clamp(static_cast<std::uint64_t>(border), low, high - 1);
  return upward ? low + std::min(last_below - low, low) : std::max(last_below + 1, high / 2);
}

// Appends the rules of one study. Several choices may beat NCCL's own at one size. The rules for
// the fastest at each size come first, then those for the second fastest, and so on. The tuner
// takes the first rule that NCCL allows, so a later rule applies only if NCCL has ruled out a
// faster choice.
void add_rules(const Study& study, tuner::Table& table) {
  std::vector<tuner::Table> by_place;
  for (std::size_t i = 0; i < study.sizes.size(); ++i) {
    const Comparison& size = study.sizes[i];
    std::size_t place = 0;
    for (const Candidate& candidate : size.candidates) {
      if (!candidate.wins) continue;
      const std::uint64_t from = i > 0 ? reach(size, candidate, study.sizes[i - 1]) : size.bytes;
      const std::uint64_t to =
          i + 1 < study.sizes.size() ? reach(size, candidate, study.sizes[i + 1]) : size.bytes;
      if (place == by_place.size()) by_place.emplace_back();
      tuner::Table& rules = by_place[place++];
      if (!rules.empty() && rules.back().choice == candidate.choice &&
          rules.back().max_bytes + 1 == from) {
        rules.back().max_bytes = to;
      } else {
        // `pipelined` is 1 so that the rule applies only to an operation that is alone in its NCCL
        // group, because only such operations were measured.
        rules.push_back({.collective = study.collective,
                         .min_bytes = from,
                         .max_bytes = to,
                         .choice = candidate.choice,
                         .nodes = study.nodes,
                         .ranks = study.ranks,
                         .pipelined = 1});
      }
    }
  }
  for (const tuner::Table& rules : by_place) table.insert(table.end(), rules.begin(), rules.end());
}

}  // namespace

tuner::Table rules_from(const std::vector<Study>& studies) {
  tuner::Table table;
  for (const Study& study : studies) add_rules(study, table);
  return table;
}

}  // namespace weft::tool::tune
