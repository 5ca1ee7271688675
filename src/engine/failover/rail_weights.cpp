#include "engine/failover/rail_weights.h"

#include <algorithm>
#include <array>

namespace weft::engine {
namespace {

constexpr unsigned kRoundsPerSample = 8;
constexpr unsigned kLeastStripes = 4;                      // For each rail, on average.
constexpr std::uint64_t kLeastStripeSize = 16 << 10;       // Smaller ones measure only latency.
constexpr unsigned kLeastSweepsPerStripe = 4;              // With fewer, we are the slow part.
constexpr unsigned kLeastWeight = Pace::kFullWeight / 16;  // So that a recovery shows.
constexpr unsigned kEvenWeight = Pace::kFullWeight * 85 / 100;

}  // namespace

void weigh_rails(Link& link, std::uint32_t sweeps) {
  if (link.rails < 2 || ++link.pace_rounds < kRoundsPerSample) return;
  const RailMask usable = link.health.usable;
  std::uint64_t bytes = 0, stripes = 0;
  for (unsigned rail = 0; rail < link.rails; ++rail) {
    bytes += link.routes[rail].pace.bytes;
    stripes += link.routes[rail].pace.stripes;
  }
  if (stripes < std::uint64_t{kLeastStripes} * link.rails) return;
  link.pace_rounds = 0;

  std::array<double, kMaxRails> rates{};
  std::uint64_t all_busy = 0;
  RailMask measured = 0;
  for (unsigned rail = 0; rail < link.rails; ++rail) {
    Route& route = link.routes[rail];
    const std::uint32_t running = route.queued_bytes > 0 ? sweeps : 0;
    const std::uint32_t busy = route.pace.busy_sweeps + running;
    if (busy > 0 && has_rail(usable, rail)) {
      rates[rail] = static_cast<double>(route.pace.bytes) / busy;
      measured |= rail_bit(rail);
      all_busy += busy;
    }
    route.pace = {.busy_sweeps = 0 - running, .weight = route.pace.weight};
  }
  const double best = std::ranges::max(rates);
  if (bytes < stripes * kLeastStripeSize || all_busy < stripes * kLeastSweepsPerStripe || best == 0)
    measured = 0;

  unsigned least = Pace::kFullWeight, most = 0;
  for (unsigned rail = 0; rail < link.rails; ++rail) {
    if (!has_rail(usable, rail)) continue;
    unsigned& weight = link.routes[rail].pace.weight;
    const unsigned seen = has_rail(measured, rail)
                              ? static_cast<unsigned>(Pace::kFullWeight * rates[rail] / best)
                              : std::min(2 * weight, Pace::kFullWeight);
    weight = std::max((weight + seen + 1) / 2, kLeastWeight);
    least = std::min(least, weight);
    most = std::max(most, weight);
  }
  link.uneven = least * Pace::kFullWeight < most * kEvenWeight;
}

}  // namespace weft::engine
