// What every mode works with on one rank.
#pragma once

#include <chrono>

#include "tool/bench/options.h"
#include "tool/bench/pacer.h"
#include "tool/bench/report.h"
#include "tool/bench/team.h"
#include "tool/bench/watchdog.h"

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
