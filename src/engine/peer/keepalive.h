// Signs of life. They go on every rail and bypass the outbox, so that neither a dead rail nor a
// queue of other frames can make a live peer look dead.
#pragma once

#include <functional>

#include "engine/peer/peer.h"

namespace weft::engine {

class Pulses {
 public:
  using Send = std::function<Posted(const SendDesc&)>;

  Pulses(Endpoints& endpoints, wire::WorkerId self, Send send);

  void ask(Link& link);
  // One that wants no answer. If it completes, its rail reaches the peer.
  void tell(Link& link, RailMask rails);
  // Posts what could not be posted before.
  void retry(Link& link);

  void on_completion(Pulse& pulse, Fault fault) const;

 private:
  void note_fault(Link& link, unsigned rail, Fault fault) const;

  const bool recovers_;
  const Memory& frames_;  // An answer and then a question, the same for every peer.
  Send send_;
};

}  // namespace weft::engine
