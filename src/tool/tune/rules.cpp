// Turns the choices that beat NCCL's own at the measured sizes into the tuner's rules, which cover
// ranges of sizes and of nodes.
#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <tuple>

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

// Returns the rules of one study, for any communicator. Several choices may beat NCCL's own at one
// size. The rules for the fastest at each size come first, then those for the second fastest, and
// so on. The tuner takes the first rule that NCCL allows, so a later rule applies only if NCCL has
// ruled out a faster choice.
tuner::Table rules_of(const Study& study) {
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
                         .pipelined = 1});
      }
    }
  }
  tuner::Table table;
  for (const tuner::Table& rules : by_place) table.insert(table.end(), rules.begin(), rules.end());
  return table;
}

// The rules for a range of nodes.
struct Band {
  tuner::Counts nodes;
  tuner::Table rules;
};

// Returns the bands from the first to the last of `jobs`, which are in ascending order of nodes. A
// band between two measured jobs spans at most a factor of the square root of 2.
std::vector<Band> bands_of(const std::vector<const Study*>& jobs, double min_gain) {
  std::vector<Band> bands;
  const auto add = [&](tuner::Counts nodes, const tuner::Table& rules) {
    if (bands.empty() || bands.back().rules != rules) return bands.push_back({nodes, rules});
    bands.back().nodes.most = nodes.most;
  };
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    add(tuner::Counts::only(jobs[i]->nodes), rules_of(*jobs[i]));
    if (i + 1 == jobs.size()) break;
    const int end = jobs[i + 1]->nodes;
    for (int least = jobs[i]->nodes + 1; least < end;) {
      const auto most = static_cast<int>(std::min(least * std::numbers::sqrt2, end - 1.0));
      const double middle = std::sqrt(static_cast<double>(least) * most);
      add({least, most}, rules_of(interpolate(*jobs[i], *jobs[i + 1], middle, min_gain)));
      least = most + 1;
    }
  }
  return bands;
}

}  // namespace

tuner::Table rules_from(const std::vector<Study>& studies, double min_gain) {
  // A series holds the jobs that differ only in their number of nodes. A job on one node uses no
  // network, and one with uneven nodes has no like, so each of those is a series by itself.
  std::map<std::tuple<int, int, int, Collective>, std::vector<const Study*>> series;
  for (const Study& study : studies) {
    if (study.sizes.empty()) continue;
    const bool alone = study.nodes == 1 || study.ranks % study.nodes != 0;
    series[{alone ? study.nodes : 0, alone ? study.ranks : 0, study.ranks / study.nodes,
            study.collective}]
        .push_back(&study);
  }
  tuner::Table table;
  for (const auto& [key, jobs] : series) {
    for (const Band& band : bands_of(jobs, min_gain)) {
      for (tuner::Rule rule : band.rules) {
        rule.nodes = band.nodes;
        if (jobs.size() == 1) {
          rule.ranks = tuner::Counts::only(jobs.front()->ranks);
        } else {
          rule.ranks_per_node = jobs.front()->ranks / jobs.front()->nodes;
        }
        table.push_back(rule);
      }
    }
  }
  return table;
}

}  // namespace weft::tool::tune
