// A worker's traffic counts by rail and by peer. They outlive its connections and its Peer objects.
#pragma once

#include <array>
#include <map>

#include "common/limits.h"
#include "common/stats/snapshot.h"

namespace weft::engine {

class Connection;

struct WorkerCounters {
  // Finds or adds the row for the peer's process, and gives it this name if that is a whole one.
  // The reference stays valid.
  stats::Traffic& row_for(const ProcessName& peer);
  // Adds a connection's bytes and messages. An open connection counts those itself, so they are
  // added to the worker's totals when it closes, and to a copy of them for each snapshot.
  void add(const Connection& connection);
  void add(const WorkerCounters& other);

  std::array<stats::Traffic, kMaxRails> rails{};
  std::map<ProcessId, stats::PeerTraffic> peers;
};

}  // namespace weft::engine
