// Tells a dead peer from a late one, and says who is waiting for whom. It works from the counts
// that connections keep anyway, so it costs the data path nothing.
#pragma once

#include <chrono>

#include "engine/connection/connection.h"
#include "engine/peer/keepalive.h"
#include "engine/peer/peer_table.h"

namespace weft::engine {

// Zero means for ever.
struct Patience {
  std::chrono::seconds peer_timeout{0};
  std::chrono::seconds stall_warning{0};
  std::chrono::milliseconds rail_timeout{100};  // Never zero.
};

class Watch {
 public:
  Watch(Directory& directory, Pulses& pulses, const Patience& patience)
      : directory_(directory), pulses_(pulses), patience_(patience) {}

  void tick(Time now);
  // False if it is from a stranger.
  bool on_pulse(const wire::Pulse& pulse, unsigned rail);

 private:
  void look_at(Link& link);
  void audit(Connection& connection, Wait wait) const;
  void count_silence(Link& link);
  void warn(Link& link, Wait wait) const;

  Directory& directory_;
  Pulses& pulses_;
  const Patience patience_;
  Time next_round_{};
};

}  // namespace weft::engine
