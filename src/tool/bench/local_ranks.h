// Starts ranks as child processes and sees that none outlives the run.
#pragma once

#include <functional>
#include <vector>

#include "tool/bench/socket.h"

namespace weft::bench {

// Gets the links that Team takes, and returns an exit status.
using RankMain = std::function<int(int rank, std::vector<Socket> links)>;

// True if every rank exited with 0. It forks, so call it before any thread starts.
bool run_local_ranks(int count, const RankMain& rank_main);

}  // namespace weft::bench
