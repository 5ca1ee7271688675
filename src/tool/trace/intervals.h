// Stretches of time, in nanoseconds.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace weft::tool::trace {

using Nanos = std::int64_t;

struct Interval {
  Nanos start = 0, end = 0;
  Nanos length() const { return std::max<Nanos>(end - start, 0); }
};

// Returns the length of the union of `intervals`, so that overlapping time counts once.
inline Nanos covered(std::vector<Interval> intervals) {
  std::ranges::sort(intervals, {}, &Interval::start);
  Nanos total = 0, reached = INT64_MIN;
  for (const Interval& interval : intervals) {
    total += Interval{std::max(interval.start, reached), interval.end}.length();
    if (interval.length() > 0) reached = std::max(reached, interval.end);
  }
  return total;
}

}  // namespace weft::tool::trace
