// What every mode works with on one rank.
#pragma once

#include <chrono>

#include "bench/options.h"
#include "bench/pacer.h"
#include "bench/report.h"
#include "bench/team.h"
#include "bench/watchdog.h"

namespace weft::bench {

struct Job {
  const Options& options;
  Team& team;
  Watchdog& watchdog;
  Pacer& pacer;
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
