// Connects the ranks that a launcher started to rank 0, over TCP.
#pragma once

#include <string>
#include <vector>

#include "tool/bench/launcher.h"
#include "tool/bench/socket.h"
#include "tool/bench/watchdog.h"

namespace weft::bench {

// Returns the links that Team takes. Throws unless all ranks have the same `workload`.
std::vector<Socket> rendezvous(const Placement& placement, const std::string& workload,
                               Watchdog& watchdog);

}  // namespace weft::bench
