// Spaces out an action that interrupts traffic, such as closing endpoints.
#pragma once

#include <algorithm>

#include "common/deadline.h"

namespace weft::engine {

// Senders detect a failed rail one after another, and one close can serve many of them. So closes
// are spaced out, and further apart while they keep coming.
class Pacer {
 public:
  explicit Pacer(Duration rail_timeout)
      : least_spacing_(std::min<Duration>(rail_timeout, std::chrono::milliseconds(100)) / 4) {}

  // True if enough time has passed since the previous action. The caller must then act, and call
  // on_finished().
  bool try_start(Time now) {
    if (now < last_ + spacing_) return false;
    spacing_ = now < last_ + 2 * spacing_ ? std::min(2 * spacing_, kLongestSpacing * least_spacing_)
                                          : least_spacing_;
    return true;
  }
  void on_finished(Time now) { last_ = now; }

 private:
  // The longest time between two actions, as a multiple of `least_spacing_`.
  static constexpr unsigned kLongestSpacing = 16;

  const Duration least_spacing_;
  Duration spacing_{};  // How long after `last_` the next action may start.
  Time last_{};         // When the previous action finished.
};

}  // namespace weft::engine
