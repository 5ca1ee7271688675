// Connects the ranks that a launcher started to rank 0, over TCP.
#pragma once

#include <string>
#include <vector>

#include "tool/bench/launcher.h"
#include "tool/bench/socket.h"
#include "tool/bench/watchdog.h"

namespace weft::bench {

// Returns the sockets for this rank's Bootstrap. Rank 0 throws if another rank has a different
// `workload`.
std::vector<Socket> rendezvous(const Placement& placement, const std::string& workload,
                               Watchdog& watchdog);

}  // namespace weft::bench
