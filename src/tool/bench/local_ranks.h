// Starts ranks as child processes and sees that none outlives the run.
#pragma once

#include <functional>
#include <vector>

#include "tool/bench/socket.h"

namespace weft::bench {

// The body of one rank. It is given the sockets for its Bootstrap, and returns the rank's exit
// status.
using RankMain = std::function<int(int rank, std::vector<Socket> sockets)>;

// Runs `count` ranks, and returns true if every one exited with 0. It forks, so it must be called
// before any thread starts.
bool run_local_ranks(int count, const RankMain& rank_main);

}  // namespace weft::bench
