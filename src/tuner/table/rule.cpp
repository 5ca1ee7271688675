// Works out a rule's range of sizes for a given number of nodes.
#include "tuner/table/rule.h"

#include <cmath>

namespace weft::tuner {
namespace {

// Returns the size at `count` nodes, on the straight line in logarithmic scales that runs from
// `first` at the least number of `nodes` to `last` at the most.
std::uint64_t interpolate(std::uint64_t first, std::uint64_t last, Counts nodes,
                          std::size_t count) {
  if (std::cmp_equal(count, nodes.least)) return first;
  if (std::cmp_equal(count, nodes.most)) return last;
  const double least = nodes.least;
  const double share = std::log(static_cast<double>(count) / least) / std::log(nodes.most / least);
  const auto start = static_cast<double>(first);
  return std::llround(start * std::pow(static_cast<double>(last) / start, share));
}

}  // namespace

std::optional<Rule> Rule::for_communicator(std::size_t rank_count, std::size_t node_count) const {
  if (!nodes.contains(node_count) || !ranks.contains(rank_count)) return {};
  if (ranks_per_node != kAny && rank_count != node_count * ranks_per_node) return {};
  Rule fixed = *this;
  if (last_min_bytes) fixed.min_bytes = interpolate(min_bytes, *last_min_bytes, nodes, node_count);
  if (last_max_bytes) fixed.max_bytes = interpolate(max_bytes, *last_max_bytes, nodes, node_count);
  fixed.last_min_bytes = fixed.last_max_bytes = std::nullopt;
  return fixed;
}

}  // namespace weft::tuner
