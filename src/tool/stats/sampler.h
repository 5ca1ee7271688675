// Makes reports of this host, once for `weft stats` and repeatedly for `weft top`.
#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tool/stats/report.h"

namespace weft::tool::stats {

class Sampler {
 public:
  // Waits for the given time. It returns false if the user has asked to quit.
  using Pause = std::function<bool(std::chrono::milliseconds)>;

  // With no `pids`, every process that this user may read is sampled.
  Sampler(std::vector<pid_t> pids, Pause pause)
      : pids_(std::move(pids)), pause_(std::move(pause)) {}

  // Returns nothing if the user quits meanwhile. The first call throws std::runtime_error if one of
  // the PIDs is not found.
  std::optional<Report> sample();

 private:
  bool ask_processes(Report& report);
  bool read_nics(Report& report);

  std::vector<pid_t> pids_;
  Pause pause_;
  bool first_ = true;
  // The requests that the last sample gave up on. While they stay unanswered, later samples wait
  // only briefly for those processes, so that one stopped rank does not delay every screen.
  std::vector<Query> unanswered_;
  // The readings of NICs that have not been collected, by the name of the rail. Later samples
  // neither repeat nor wait for a reading that is still blocked in the driver.
  std::map<std::string, std::future<EfaReading>> readings_;
};

}  // namespace weft::tool::stats
