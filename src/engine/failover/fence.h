// Decides when this worker raises a fence, which is to close and reopen its ingress endpoints so
// that no earlier write can land any more. fence_impl.h has the steps of the fence itself.
#pragma once

#include <algorithm>

#include "common/deadline.h"

namespace weft::engine {

// Senders detect a failed rail one after another, and each fence makes all of them retransmit what
// they had in flight. Fences are therefore spaced out, and further apart while they keep coming.
class FenceScheduler {
 public:
  explicit FenceScheduler(Duration rail_timeout)
      : least_spacing_(std::min<Duration>(rail_timeout, std::chrono::milliseconds(100)) / 4) {}

  // Records that a peer has asked for a fence. The request stands until ingress is next closed.
  void request() { requested_ = true; }
  bool requested() const { return requested_; }

  // True if enough time has passed since the previous fence. The caller must then raise one, and
  // call on_fence_finished().
  bool try_start(Time now) {
    if (now < last_ + spacing_) return false;
    spacing_ = now < last_ + 2 * spacing_ ? std::min(2 * spacing_, kLongestSpacing * least_spacing_)
                                          : least_spacing_;
    return true;
  }
  void on_fence_finished(Time now) { last_ = now; }

  // True while ingress is being closed and its completions drained, for a fence or for an abort.
  // Faults on ingress during that time come from the close, and say nothing about a rail.
  bool closing_ingress() const { return closing_ingress_; }
  void begin_closing_ingress() {
    requested_ = false;
    closing_ingress_ = true;
  }
  void end_closing_ingress() { closing_ingress_ = false; }

 private:
  // The longest time between fences, as a multiple of `least_spacing_`.
  static constexpr unsigned kLongestSpacing = 16;

  const Duration least_spacing_;
  Duration spacing_{};  // How long after `last_` the next fence may start.
  Time last_{};         // When the previous fence finished.
  bool requested_ = false;
  bool closing_ingress_ = false;
};

}  // namespace weft::engine
