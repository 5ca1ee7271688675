// Posts keepalives, and records how they complete.
#include "engine/peer/keepalive.h"

namespace weft::engine {

KeepaliveSender::KeepaliveSender(Endpoints& endpoints, wire::WorkerId self, Send send)
    : recovers_(endpoints.capabilities().can_retransmit),
      frames_(endpoints.allocate(kLine)),
      send_(std::move(send)) {
  wire::Writer writer(frames_.bytes);
  writer.put(wire::Keepalive{.wants_answer = 0, .worker = self});
  writer.put(wire::Keepalive{.wants_answer = 1, .worker = self});
}

void KeepaliveSender::request_answers(Peer& peer) {
  peer.liveness.requests_due = peer.rails.open();
  retry(peer);
}

void KeepaliveSender::send_on(Peer& peer, RailMask rails) {
  peer.liveness.one_way_due |= rails;
  retry(peer);
}

void KeepaliveSender::retry(Peer& peer) {
  Liveness& liveness = peer.liveness;
  const unsigned due =
      (liveness.requests_due | liveness.one_way_due) & ~liveness.in_flight & peer.rails.open();
  if (due == 0) return;
  if (!liveness.operations)
    liveness.operations = std::make_unique<std::array<Keepalive, kMaxRails>>();
  for (unsigned rail = 0; rail < peer.rails.count(); ++rail) {
    const unsigned bit = 1U << rail;
    if ((due & bit) == 0) continue;
    Keepalive& keepalive = (*liveness.operations)[rail];
    keepalive.peer = &peer;
    keepalive.rail = rail;
    const std::size_t offset = (liveness.requests_due & bit) != 0 ? sizeof(wire::Keepalive) : 0;
    const Posted posted = send_({.rail = rail,
                                 .destination = *peer.paths[rail].control,
                                 .bytes = frames_.bytes.subspan(offset, sizeof(wire::Keepalive)),
                                 .memory = frames_,
                                 .immediate = wire::PacketImmediate{}.pack(),
                                 .operation = keepalive});
    if (posted.fault) on_rail_fault(peer, rail, keepalive.fault = posted.fault);
    if (!posted.accepted) continue;
    liveness.in_flight |= bit;
    liveness.requests_due &= ~bit;
    liveness.one_way_due &= ~bit;
  }
}

void KeepaliveSender::on_completion(Keepalive& keepalive, Fault fault) const {
  keepalive.peer->liveness.in_flight &= ~rail_bit(keepalive.rail);
  keepalive.fault = fault;
  if (fault) return on_rail_fault(*keepalive.peer, keepalive.rail, fault);
  keepalive.peer->rails.on_probe_answered(keepalive.rail);
}

// A keepalive's fault fails no connection, because the rail may come back and the other rails may
// work.
void KeepaliveSender::on_rail_fault(Peer& peer, unsigned rail, Fault fault) const {
  peer.liveness.fault = fault;
  if (recovers_) peer.on_rail_fault(rail, fault);
}

}  // namespace weft::engine
