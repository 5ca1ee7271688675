// The objects that every mode of `weft bench` works with on one rank.
#pragma once

#include <chrono>

#include "tool/bench/backoff.h"
#include "tool/bench/bootstrap.h"
#include "tool/bench/options.h"
#include "tool/bench/report.h"
#include "tool/bench/watchdog.h"

namespace weft::bench {

struct Job {
  const Options& options;
  Bootstrap& bootstrap;
  Watchdog& watchdog;
  Backoff& backoff;
  Report& report;
};

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace weft::bench
