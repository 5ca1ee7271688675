// One rule of a tuning table, and the communicators that it is for.
#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "tuner/table/choice.h"

namespace weft::tuner {

inline constexpr int kAny = -1;

// A range of numbers of nodes or of ranks, including both ends. By default it has every number.
struct Counts {
  int least = 1, most = INT_MAX;

  static constexpr Counts only(int count) { return {count, count}; }
  bool contains(std::size_t count) const {
    return std::cmp_less_equal(least, count) && std::cmp_less_equal(count, most);
  }
  bool operator==(const Counts&) const = default;
};

struct Rule {
  Collective collective;
  std::uint64_t min_bytes, max_bytes;  // The range of message sizes, including both ends.
  Choice choice;
  int channels = kAny;
  Counts nodes{}, ranks{};
  int ranks_per_node = kAny;
  int pipelined = kAny, registered = kAny;
  // If this is not 0, the rule chooses nothing. It gives the chunk size for an operation that runs
  // with the rule's algorithm and protocol, and its range of sizes is of one channel's share.
  std::uint64_t chunk_bytes = 0;
  // Each of these is set if that end of the range of sizes moves with the number of nodes. It is
  // then the end's size at `nodes.most`, and `min_bytes` or `max_bytes` is its size at
  // `nodes.least`.
  std::optional<std::uint64_t> last_min_bytes{}, last_max_bytes{};

  // Returns the rule with the range of sizes that it has for a communicator of this shape, or
  // nothing if the rule is not for such a communicator.
  std::optional<Rule> for_communicator(std::size_t rank_count, std::size_t node_count) const;

  bool operator==(const Rule&) const = default;
};

}  // namespace weft::tuner
