// Turns wins at the sizes that were measured into the tuner's rules, which cover ranges of sizes.
#include <algorithm>
#include <cmath>

#include "tool/tune/study.h"

namespace weft::tool::tune {
namespace {

// Returns the size up to which a win at `here` is trusted, in the direction of `neighbour`. The
// limit is half way on a logarithmic scale, but at most a factor of two away, and not past the size
// at which the interpolated gain falls to zero.
std::uint64_t reach(const Comparison& here, const Candidate& winner, const Comparison& neighbour) {
  const auto there = std::ranges::find(neighbour.candidates, winner.choice, &Candidate::choice);
  if (there == neighbour.candidates.end()) return here.bytes;
  const double lead = -std::log1p(-winner.gain), lead_there = -std::log1p(-there->gain);
  const double share = lead_there < -lead ? lead / (lead - lead_there) : 0.5;

  // The border is always computed from the lower of the two sizes, so that the ranges of two
  // neighbours meet exactly.
  const bool upward = neighbour.bytes > here.bytes;
  const auto [low, high] = std::minmax(here.bytes, neighbour.bytes);
  const auto start = static_cast<long double>(low);
  const long double border = start * std::pow(high / start, upward ? share : 1 - share);
  const auto last_below = std::clamp(static_cast<std::uint64_t>(border), low, high - 1);
  return upward ? low + std::min(last_below - low, low) : std::max(last_below + 1, high / 2);
}

// Appends the rules of one study. The rules of the second-best winners follow those of the best,
// and so on, so that they apply when NCCL has ruled out a better choice.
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
        // The rule applies only to operations that are not grouped, since only those were measured.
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
