#include "engine/p2p/striping.h"

#include <array>

namespace weft::engine {

unsigned first_to_finish(Link& link, RailMask rails, std::uint32_t size) {
  const auto finish = [&](unsigned rail) {
    const Route& route = link.routes[rail];
    return (route.queued_bytes + size) * Pace::kFullWeight / route.pace.weight;
  };
  unsigned best = next_rail(rails, link.next_data_rail);
  while (rails != 0) {
    const unsigned rail = next_rail(rails, link.next_data_rail);
    rails &= ~rail_bit(rail);
    if (finish(rail) < finish(best)) best = rail;
  }
  link.next_data_rail = best + 1;
  return best;
}

void cut_unevenly(Link& link, RailMask rails, RemoteSpan target, std::span<Cut> cuts) {
  const auto even_share = static_cast<std::uint32_t>(target.size / cuts.size());
  std::uint64_t load = target.size, weights = 0;
  for (Cut& one : cuts) {
    one.rail = first_to_finish(link, rails, even_share);
    rails &= ~rail_bit(one.rail);
    load += link.routes[one.rail].queued_bytes;
    weights += link.routes[one.rail].pace.weight;
  }

  // Each is filled to its part of the whole load. One that is past that still gets a little.
  std::array<std::uint64_t, kMaxRails> ends{};
  std::uint64_t total = 0;
  for (std::size_t index = 0; index < cuts.size(); ++index) {
    const Route& route = link.routes[cuts[index].rail];
    const std::uint64_t level = load * route.pace.weight / weights;
    const std::uint64_t room = level - std::min(level, route.queued_bytes);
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
