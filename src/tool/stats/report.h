// What `weft stats` and `weft top` print: the processes and NICs of this host, or of the hosts
// whose JSON has been merged.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tool/stats/efa_counters.h"
#include "tool/stats/reader.h"

namespace weft::tool::stats {

struct ProcessReport {
  // Where `weft stats` found the process. A process in a container may know itself by another host
  // name and PID, which are in `identity`.
  std::string host;
  pid_t pid = 0;
  std::string command;
  Identity identity;
  std::optional<Snapshot> snapshot;
  std::string problem;  // Why there is no snapshot.
  // The hardware counters of the EFA NICs of the devices in use, by the name of the rail.
  std::map<std::string, EfaReading> nics;
  Time time{};  // When the snapshot was read. A merged report does not know.

  // Returns null if the rail is not on EFA, or its device is not in use.
  const EfaReading* efa_of(const RailTraffic& rail) const {
    const auto found = nics.find(rail.name.text());
    return found == nics.end() ? nullptr : &found->second;
  }
};

// What a report lacks on one host, because `weft stats` was not allowed to see it.
struct Unseen {
  std::vector<pid_t> pids;  // The processes that use Weft and could not be read.
  bool proc_hides_others = false;
};

struct Report {
  std::map<std::string, Unseen> hosts;  // Every host that was read, by its name.
  std::vector<ProcessReport> processes;

  // Orders the processes by job, and then by rank.
  void sort();
};

enum class RailState : std::uint8_t { up, slow, out };

// Returns the rail's worst state towards any connected peer.
RailState state_of(const Device& device, unsigned rail);

// False for a device that has never had a peer. Such devices are left out of tables and metrics,
// because a process lists every device of its host and uses only one or two.
inline bool in_use(const Device& device) {
  return !device.peers.empty() || device.totals.stuck != 0;
}

std::string to_text(const Report& report);
std::string to_json(const Report& report);
std::string to_prometheus(const Report& report, bool per_peer);

// Joins the output of `weft stats --json` in these files, of which "-" is standard input. Throws
// std::runtime_error if a file cannot be read or holds something else.
Report merge_files(const std::vector<std::string>& paths);

}  // namespace weft::tool::stats
