// Describes a worker's peers for an Observer, and queues its notes.
#include "engine/peer/observer.h"

#include "engine/connection/connection.h"
#include "engine/peer/peer_table.h"

namespace weft::engine {
namespace {

PeerView view_of(const Peer& peer, bool count_sent) {
  const Liveness& liveness = peer.liveness;
  const auto is_open = [](const Connection& one) { return !one.failure() && !one.ending(); };
  PeerView view{.worker = peer.id,
                .process = peer.process,
                .stalled = liveness.longest_stall * kLivenessInterval,
                .stalled_on_delivery = liveness.stalled_on_delivery,
                .silent = liveness.silent(),
                .gone = !peer.connections.find(is_open),
                .slow = peer.rails.slow()};
  if (!count_sent) return view;
  for (const Connection& connection : peer.connections) {
    for (unsigned rail = 0; connection.sending() && rail < kMaxRails; ++rail) {
      view.sent_bytes[rail] += connection.counters.rails[rail].bytes;
      view.sent_transfers[rail] += connection.counters.rails[rail].transfers;
    }
  }
  return view;
}

}  // namespace

std::vector<PeerView> view_peers(PeerTable& peers, bool count_sent) {
  std::vector<PeerView> views;
  peers.for_each([&](const Peer& peer) {
    if (peer.epoch && peer.liveness.answers_unprompted && !peer.connections.empty())
      views.push_back(view_of(peer, count_sent));
  });
  return views;
}

std::vector<std::pair<wire::WorkerId, RailMask>> busy_rails(PeerTable& peers) {
  std::vector<std::pair<wire::WorkerId, RailMask>> busy;
  peers.for_each([&](const Peer& peer) {
    RailMask rails = 0;
    for (unsigned rail = 0; rail < peer.rails.count(); ++rail) {
      if (peer.rails.queued_bytes(rail) > 0) rails |= rail_bit(rail);
    }
    if (rails != 0) busy.emplace_back(peer.id, rails);
  });
  return busy;
}

void send_note(PeerTable& peers, wire::WorkerId to, std::span<const std::byte> bytes) {
  assert(bytes.size() <= wire::Note::kLargest);
  Peer* peer = peers.find(to);
  if (!peer || peer->connections.empty() || peer->liveness.given_up) return;
  wire::QueuedFrame frame = wire::encode(
      wire::Note{.size = static_cast<std::uint16_t>(bytes.size()), .worker = peers.self()});
  frame.insert(frame.end(), bytes.begin(), bytes.end());
  peer->control.push(std::move(frame));
}

}  // namespace weft::engine
