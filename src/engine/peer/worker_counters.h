// A worker's counts by rail and by peer, which outlast its connections and links.
#pragma once

#include <array>
#include <map>
#include <string>

#include "common/limits.h"
#include "common/stats/snapshot.h"

namespace weft::engine {

class Connection;

struct WorkerCounters {
  stats::Traffic& row_for(const std::string& peer);
  // A connection keeps its own bytes and messages while it lives.
  void add(const Connection& connection);
  void add(const WorkerCounters& other);

  std::array<stats::Traffic, kMaxRails> rails{};
  std::map<std::string, stats::Traffic> peers;
};

}  // namespace weft::engine
