// Signs of life. They go on every rail and bypass the outbox, so that neither a dead rail nor a
// queue of other frames can make a live peer look dead.
#pragma once

#include <functional>

#include "engine/peer/peer.h"

namespace weft::engine {

class KeepaliveSender {
 public:
  using Send = std::function<Posted(const SendDesc&)>;

  KeepaliveSender(Endpoints& endpoints, wire::WorkerId self, Send send);

  void request_answers(Peer& peer);
  // One that wants no answer. If it completes, its rail reaches the peer.
  void send_on(Peer& peer, RailMask rails);
  // Posts what could not be posted before.
  void retry(Peer& peer);

  void on_completion(Keepalive& keepalive, Fault fault) const;

 private:
  void on_rail_fault(Peer& peer, unsigned rail, Fault fault) const;

  const bool recovers_;
  const Memory& frames_;  // An answer and then a question, the same for every peer.
  Send send_;
};

}  // namespace weft::engine
