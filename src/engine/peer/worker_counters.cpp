// Adds connections' counts into a worker's totals.
#include "engine/peer/worker_counters.h"

#include "engine/connection/connection.h"

namespace weft::engine {

stats::Traffic& WorkerCounters::row_for(const ProcessName& peer) {
  // A long-running server may meet new peers for ever, so those past this many share one row.
  constexpr std::size_t kMostPeers = 1 << 16;
  const bool has_row = peers.size() < kMostPeers || peers.contains(peer.id);
  const ProcessName name = has_row ? peer : ProcessName{.host = {"others"}};
  stats::PeerTraffic& row = peers[name.id];
  if (name.pid != 0 || row.name.pid == 0) row.name = name;
  return row.traffic;
}

void WorkerCounters::add(const Connection& connection) {
  using stats::Traffic;
  const bool sending = connection.sending();
  const auto bytes = sending ? &Traffic::sent_bytes : &Traffic::received_bytes;
  const auto messages = sending ? &Traffic::sent_messages : &Traffic::received_messages;
  const Counters& counters = connection.counters;
  for (unsigned rail = 0; rail < kMaxRails; ++rail) {
    rails[rail].*bytes += counters.rails[rail].bytes;
    rails[rail].*messages += counters.rails[rail].transfers;
  }
  Traffic& row = this == &connection.peer.worker_counters ? connection.peer.counters
                                                          : row_for(connection.peer.process);
  row.*bytes += counters.bytes();
  row.*messages += counters.messages;
}

void WorkerCounters::add(const WorkerCounters& other) {
  for (unsigned rail = 0; rail < kMaxRails; ++rail) rails[rail] += other.rails[rail];
  for (const auto& [id, row] : other.peers) row_for(row.name) += row.traffic;
}

}  // namespace weft::engine
