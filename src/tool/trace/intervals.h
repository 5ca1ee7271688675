// Stretches of time, in nanoseconds.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace weft::tool::trace {

using Nanos = std::int64_t;

struct Interval {
  Nanos start = 0, end = 0;
  Nanos length() const { return std::max<Nanos>(end - start, 0); }
};

// Returns the union of `intervals`, as intervals that are in order, apart and not empty.
inline std::vector<Interval> merged(std::vector<Interval> intervals) {
  std::ranges::sort(intervals, {}, &Interval::start);
  std::vector<Interval> result;
  for (const Interval& interval : intervals) {
    if (interval.length() == 0) continue;
    if (result.empty() || interval.start > result.back().end) result.push_back(interval);
    result.back().end = std::max(result.back().end, interval.end);
  }
  return result;
}

// Returns the length of the union of `intervals`, so that overlapping time counts once.
inline Nanos covered(std::vector<Interval> intervals) {
  Nanos total = 0;
  for (const Interval& interval : merged(std::move(intervals))) total += interval.length();
  return total;
}

// Returns how much of `interval` lies within `others`, which must be a result of merged().
inline Nanos overlap(Interval interval, const std::vector<Interval>& others) {
  Nanos total = 0;
  for (auto other = std::ranges::upper_bound(others, interval.start, {}, &Interval::end);
       other != others.end() && other->start < interval.end; ++other) {
    total += Interval{std::max(interval.start, other->start), std::min(interval.end, other->end)}
                 .length();
  }
  return total;
}

}  // namespace weft::tool::trace
