// Tells a rank that is late from one that waited for a slow link or for another rank.
#include "tool/trace/late_peers.h"

#include <map>
#include <string>

namespace weft::tool::trace {
namespace {

// What a rank, or all the ranks of a node, had to wait for.
struct Waits {
  // The longest time spent waiting for one peer.
  Nanos for_peer = 0;
  // When data was on the wire towards the rank or node, and away from it.
  std::vector<Interval> inbound, outbound;

  void add_outbound(const Path& path, const PathTimes& times) {
    for_peer = std::max(for_peer, path.time[kLateReceiver]);
    outbound.insert(outbound.end(), times.wire.begin(), times.wire.end());
  }
  void add_inbound(const Path& path, const PathTimes& times) {
    // Without the sender's report, a wait for the sender or for the wire is counted as kOther.
    for_peer = std::max(for_peer, path.time[path.sender_seen ? kLateSender : kOther]);
    inbound.insert(inbound.end(), times.wire.begin(), times.wire.end());
  }
  void merge() {
    inbound = merged(std::move(inbound));
    outbound = merged(std::move(outbound));
  }
};

// Returns how much of the time in `late` lies outside `wire`.
Nanos time_outside(const std::vector<Interval>& late, const std::vector<Interval>& wire) {
  Nanos total = 0;
  for (const Interval& interval : late) total += interval.length() - overlap(interval, wire);
  return total;
}

}  // namespace

void mark_late_peers(std::vector<Path>& paths, const std::vector<PathTimes>& times,
                     const std::vector<Process>& processes) {
  std::vector<Waits> of_rank(processes.size());
  std::map<std::string, Waits> of_node;
  for (std::size_t i = 0; i < paths.size(); ++i) {
    const Path& path = paths[i];
    of_rank[path.sender].add_outbound(path, times[i]);
    of_rank[path.receiver].add_inbound(path, times[i]);
    const std::string &from = processes[path.sender].host, &to = processes[path.receiver].host;
    if (from == to) continue;
    of_node[from].add_outbound(path, times[i]);
    of_node[to].add_inbound(path, times[i]);
  }
  for (Waits& waits : of_rank) waits.merge();
  for (auto& [host, waits] : of_node) waits.merge();

  for (std::size_t i = 0; i < paths.size(); ++i) {
    Path& path = paths[i];
    const auto late = [&](Cause cause, std::size_t process) {
      const Waits &rank = of_rank[process], &node = of_node[processes[process].host];
      // A rank cannot send data that is still on its way to the rank, and cannot post a receive
      // while it is still forwarding the data in the buffer. The data may enter a node at one rank
      // and leave at another, so the wires of the whole node are considered too.
      const auto unexplained = [&](const Waits& waits) {
        return cause == kLateSender ? time_outside(times[i].late_sender, waits.inbound)
                                    : time_outside(times[i].late_receiver, waits.outbound);
      };
      const Nanos own = std::min({path.time[cause], unexplained(rank), unexplained(node)});
      // A rank may wait for another rank of its node, which Weft does not see, so the waits of
      // those ranks count as its own.
      return own > path.total() / 2 && own / 2 > std::max(rank.for_peer, node.for_peer);
    };
    path.late_receiver = late(kLateReceiver, path.receiver);
    path.late_sender = late(kLateSender, path.sender);
  }
}

}  // namespace weft::tool::trace
