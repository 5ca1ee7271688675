// What a polling loop does after each pass.
#pragma once

#include <sched.h>

#include "tool/bench/bootstrap.h"
#include "tool/bench/watchdog.h"

namespace weft::bench {

class Backoff {
 public:
  // Collective: the ranks compare the processors that they may run on.
  Backoff(Bootstrap& bootstrap, Watchdog& watchdog);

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
