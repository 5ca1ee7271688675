// Sends Keepalive frames, which show that a worker is alive and also serve to probe rails. A
// request for an answer goes on every open rail, so that one dead rail cannot make a live peer look
// dead. All keepalives bypass the control queue, so that a backlog of other frames cannot either.
#pragma once

#include <functional>

#include "engine/peer/peer.h"

namespace weft::engine {

class KeepaliveSender {
 public:
  // Posts a packet on the transport's control endpoint.
  using Send = std::function<Posted(const SendDesc&)>;

  KeepaliveSender(Endpoints& endpoints, wire::WorkerId self, Send send);

  // Asks the peer to answer with a keepalive on every open rail.
  void request_answers(Peer& peer);
  // Sends a keepalive that wants no answer on each of these rails. It serves as our own answer, or
  // as a probe: if it completes, its rail reaches the peer.
  void send_on(Peer& peer, RailMask rails);
  // Posts the peer's keepalives that are due, on the rails that have none in flight.
  void retry(Peer& peer);

  // The rails on which the provider has not accepted a keepalive that is due. TCP providers give no
  // fault when the peer has gone, but answer "try again" for ever.
  static RailMask refusing(const Peer& peer) {
    const Liveness& liveness = peer.liveness;
    return (liveness.requests_due | liveness.one_way_due) & ~liveness.in_flight & peer.rails.open();
  }
  void on_completion(Keepalive& keepalive, Fault fault) const;

 private:
  void on_rail_fault(Peer& peer, unsigned rail, Fault fault) const;

  const bool recovers_;
  // Holds two frames that serve for every peer: one that wants no answer, and then one that does.
  const Memory& frames_;
  Send send_;
};

}  // namespace weft::engine
