// Types for time, and a timeout that can be set without reading the clock.
#pragma once

#include <chrono>
#include <optional>

namespace weft {

using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::steady_clock::duration;

// A timeout that starts to run at the first call of `passed`, so that setting one needs no clock.
class Deadline {
 public:
  Deadline() = default;  // A default-constructed deadline never passes.
  explicit Deadline(Duration wait) : wait_(wait) {}

  bool passed(Time now) {
    if (!start_) start_ = now;
    return now - *start_ >= wait_;
  }

 private:
  Duration wait_ = Duration::max();
  std::optional<Time> start_;
};

}  // namespace weft
