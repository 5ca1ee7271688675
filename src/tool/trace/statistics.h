// The medians by which rails, links and collectives are compared.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "tool/trace/intervals.h"

namespace weft::tool::trace {

// A rail or a link is slow if its speed is below this share of the speed that it is compared with.
inline constexpr double kSlowShare = 0.6;

// Returns the median of `values`, or 0 if there are none.
inline double median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// Returns the median of the larger half of `values`. Unlike the median of all, it is the value of a
// healthy link even if half of the links are slow, as in a ring of four with one slow node.
inline double upper_quartile(std::vector<double> values) {
  std::ranges::sort(values, std::greater());
  values.resize(std::min(values.size(), std::max<std::size_t>(values.size() / 2, 1)));
  return median(std::move(values));
}

inline double bytes_per_second(std::uint64_t bytes, Nanos time) {
  return time > 0 ? 1e9 * static_cast<double>(bytes) / static_cast<double>(time) : 0;
}

// The speeds of single stripes, each from its posting to its arrival.
class StripeSpeeds {
 public:
  void add(std::uint64_t bytes, Nanos time) {
    if (time > 0) speeds_.emplace_back(bytes_per_second(bytes, time), bytes);
  }
  std::size_t count() const { return speeds_.size(); }

  // Returns the median speed in bytes per second, with each stripe weighted by its size.
  double typical() {
    std::ranges::sort(speeds_);
    std::uint64_t left = 0;
    for (const auto& [speed, bytes] : speeds_) left += bytes;
    left /= 2;
    for (const auto& [speed, bytes] : speeds_) {
      if (bytes > left) return speed;
      left -= bytes;
    }
    return 0;
  }

 private:
  // The speed and the size of each stripe.
  std::vector<std::pair<double, std::uint64_t>> speeds_;
};

}  // namespace weft::tool::trace
