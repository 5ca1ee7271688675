// The part of RailSet that measures how fast each rail delivers, and shares out data to match.
#include <algorithm>
#include <array>

#include "engine/failover/rail_set.h"

namespace weft::engine {
namespace {

// A sample is what the rails have delivered between two updates of their weights. It lasts for at
// least kRoundsPerSample rounds, and until the rails have delivered kLeastStripes stripes each on
// average.
constexpr unsigned kRoundsPerSample = 8;
constexpr unsigned kLeastStripes = 4;
// Measured rates are ignored if the stripes were smaller than this on average, because such stripes
// show latency and not bandwidth.
constexpr std::uint64_t kLeastStripeSize = 16 << 10;
// Measured rates are ignored if the average stripe took fewer progress passes than this, because
// the CPU and not the rail then set the rate.
constexpr unsigned kLeastPassesPerStripe = 4;
// Even the slowest rail keeps this weight, so that it carries enough data to show when it is fast
// again.
constexpr unsigned kLeastWeight = RailSet::kFullWeight / 16;
// Messages are cut into equal stripes while the lowest weight is at least this share, out of
// kFullWeight, of the highest.
constexpr unsigned kEvenWeight = RailSet::kFullWeight * 85 / 100;

}  // namespace

void RailSet::update_weights(std::uint32_t passes) {
  if (count_ < 2 || ++sample_rounds_ < kRoundsPerSample) return;
  std::uint64_t bytes = 0, stripes = 0;
  for (unsigned rail = 0; rail < count_; ++rail) {
    bytes += loads_[rail].sample_bytes;
    stripes += loads_[rail].sample_stripes;
  }
  if (stripes < std::uint64_t{kLeastStripes} * count_) return;
  sample_rounds_ = 0;

  std::array<double, kMaxRails> rates{};
  std::uint64_t all_busy = 0;
  RailMask measured = 0;
  for (unsigned rail = 0; rail < count_; ++rail) {
    Load& load = loads_[rail];
    const std::uint32_t running = load.queued_bytes > 0 ? passes : 0;
    const std::uint32_t busy = load.busy_passes + running;
    if (busy > 0 && has_rail(usable_, rail)) {
      rates[rail] = static_cast<double>(load.sample_bytes) / busy;
      measured |= rail_bit(rail);
      all_busy += busy;
    }
    load.sample_bytes = load.sample_stripes = 0;
    load.busy_passes = 0 - running;
  }
  const double best = std::ranges::max(rates);
  if (bytes < stripes * kLeastStripeSize || all_busy < stripes * kLeastPassesPerStripe || best == 0)
    measured = 0;

  // Each weight moves halfway to what was measured. Without a measurement it moves towards full.
  std::array<unsigned, kMaxRails> weights{};
  unsigned least = kFullWeight, most = 0;
  for (unsigned rail = 0; rail < kMaxRails; ++rail) {
    weights[rail] = weight(rail);
    if (!has_rail(usable_ & first_rails(count_), rail)) continue;
    const unsigned seen = has_rail(measured, rail)
                              ? static_cast<unsigned>(kFullWeight * rates[rail] / best)
                              : std::min(2 * weight(rail), kFullWeight);
    weights[rail] = std::max((weight(rail) + seen + 1) / 2, kLeastWeight);
    least = std::min(least, weights[rail]);
    most = std::max(most, weights[rail]);
  }
  set_weights(weights, least * kFullWeight < most * kEvenWeight);
  find_slow_rails(measured);
}

void RailSet::find_slow_rails(RailMask measured) {
  constexpr unsigned kSamplesToBeSlow = 3;
  for (unsigned rail = 0; rail < count_; ++rail) {
    if (!has_rail(measured, rail)) continue;
    unsigned& samples = history_[rail].slow_samples;
    samples = weight(rail) <= kFullWeight / 4 ? samples + 1 : 0;
    if (samples >= kSamplesToBeSlow) slow_ |= rail_bit(rail);
    if (weight(rail) >= kFullWeight / 2) slow_ &= ~rail_bit(rail);
  }
}

void RailSet::set_weights(const std::array<unsigned, kMaxRails>& weights, bool uneven) {
  for (unsigned rail = 0; rail < kMaxRails; ++rail) loads_[rail].weight = weights[rail];
  uneven_ = uneven;
}

unsigned RailSet::first_to_finish(RailMask rails, std::uint32_t size) {
  const auto finish = [&](unsigned rail) {
    return (queued_bytes(rail) + size) * kFullWeight / weight(rail);
  };
  unsigned best = next_rail(rails, next_data_rail_);
  while (rails != 0) {
    const unsigned rail = next_rail(rails, next_data_rail_);
    rails &= ~rail_bit(rail);
    if (finish(rail) < finish(best)) best = rail;
  }
  next_data_rail_ = best + 1;
  return best;
}

}  // namespace weft::engine
