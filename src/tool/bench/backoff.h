// Makes the benchmark's polling loops yield the processor when they are idle, and restarts the
// watchdog's timeout whenever they make progress.
#pragma once

#include <sched.h>

#include "tool/bench/bootstrap.h"
#include "tool/bench/watchdog.h"

namespace weft::bench {

class Backoff {
 public:
  // Every rank must construct its Backoff at the same point in the run, because the constructor
  // exchanges the ranks' CPU affinities through `bootstrap`.
  Backoff(Bootstrap& bootstrap, Watchdog& watchdog);

  // Call this after each pass of a polling loop. `progressed` is whether the pass posted or
  // completed anything.
  void after_pass(bool progressed) {
    if (progressed) {
      idle_passes_ = 0;
      watchdog_.advanced();
    } else if (++idle_passes_ >= passes_before_yield_) {
      idle_passes_ = 0;
      sched_yield();
    }
  }

 private:
  Watchdog& watchdog_;
  unsigned passes_before_yield_;
  unsigned idle_passes_ = 0;
};

}  // namespace weft::bench
