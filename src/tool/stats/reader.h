// Finds the processes on this host that use Weft, and asks each for a snapshot.
#pragma once

#include <sys/types.h>

#include <span>

#include "common/stats/snapshot.h"

namespace weft::tool::stats {

// This namespace hides weft::stats, whose snapshot types are used throughout the folder.
using namespace weft::stats;

struct Process {
  pid_t pid;
  std::string command;
  std::chrono::steady_clock::time_point time{};
  std::optional<Snapshot> snapshot{};
  const char* problem = nullptr;  // Why there is none.
};

// Those among `pids`, or with none, all that this user may read. It waits a few seconds at most.
std::vector<Process> read_processes(std::span<const pid_t> pids);

}  // namespace weft::tool::stats
