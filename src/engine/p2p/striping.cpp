// Cuts a message for rails of unequal speed.
#include "engine/p2p/striping.h"

#include <array>

namespace weft::engine {

void cut_unevenly(RailSet& set, RailMask rails, RemoteSpan target, std::span<Cut> cuts) {
  const auto even_share = static_cast<std::uint32_t>(target.size / cuts.size());
  std::uint64_t load = target.size, weights = 0;
  for (Cut& one : cuts) {
    one.rail = set.first_to_finish(rails, even_share);
    rails &= ~rail_bit(one.rail);
    load += set.queued_bytes(one.rail);
    weights += set.weight(one.rail);
  }

  // Each rail gets as much as brings its queue up to its weighted share of the whole load. A rail
  // that is already past its share still gets a small stripe.
  std::array<std::uint64_t, kMaxRails> ends{};
  std::uint64_t total = 0;
  for (std::size_t index = 0; index < cuts.size(); ++index) {
    const unsigned rail = cuts[index].rail;
    const std::uint64_t level = load * set.weight(rail) / weights;
    const std::uint64_t room = level - std::min(level, set.queued_bytes(rail));
    total += std::clamp<std::uint64_t>(room, even_share / 16 + 1, target.size + 1);
    ends[index] = total;
  }
  const auto start = static_cast<std::uint64_t>(target.start);
  for (std::size_t index = 0; index + 1 < cuts.size(); ++index) {
    const std::uint64_t exact = start + target.size * ends[index] / total;
    cuts[index].end = static_cast<std::uint32_t>(std::max(exact - exact % kLine, start) - start);
  }
  cuts.back().end = target.size;
}

}  // namespace weft::engine
