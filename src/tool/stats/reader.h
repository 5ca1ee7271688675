// Finds the processes on this host that use Weft, and asks each for a snapshot.
#pragma once

#include <sys/types.h>

#include <span>

#include "common/stats/snapshot.h"

namespace weft::tool::stats {

// Within weft::tool, the name `stats` means this namespace rather than weft::stats. This directive
// lets names such as stats::Device still find the snapshot types of weft::stats.
using namespace weft::stats;

struct Process {
  pid_t pid;
  std::string command;
  // When the snapshot was read. It stays at zero if the process never answered.
  std::chrono::steady_clock::time_point time{};
  std::optional<Snapshot> snapshot{};
  // Why `snapshot` is empty, or null if there is a snapshot.
  const char* problem = nullptr;
};

// Returns the processes among `pids` that use Weft, or all such processes that this user may read
// if `pids` is empty. It waits at most a few seconds for them to answer.
std::vector<Process> read_processes(std::span<const pid_t> pids);

}  // namespace weft::tool::stats
