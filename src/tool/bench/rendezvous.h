// Connects the ranks that a launcher started to rank 0, over TCP.
#pragma once

#include <string>
#include <vector>

#include "tool/bench/launcher.h"
#include "tool/bench/socket.h"
#include "tool/bench/watchdog.h"

namespace weft::bench {

// Waits until this rank is connected to rank 0, or on rank 0 until every rank is, and returns the
// sockets for this rank's Bootstrap. `workload` describes what this rank was asked to run, and rank
// 0 admits only ranks that have its own workload and Placement::run. A refused rank throws.
std::vector<Socket> rendezvous(const Placement& placement, const std::string& workload,
                               Watchdog& watchdog);

}  // namespace weft::bench
