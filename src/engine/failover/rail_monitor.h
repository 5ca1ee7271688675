// Takes a link's rails out of use and back. A rail has failed only if another answers meanwhile,
// so neither a paused peer nor a pause of our own is held against it.
#pragma once

#include <array>
#include <chrono>
#include <functional>

#include "engine/peer/keepalive.h"
#include "engine/peer/peer_table.h"

namespace weft::engine {

class RailWatch {
 public:
  static constexpr unsigned kRoundsPerTimeout = 8;

  struct Actions {
    // Moves work off the rails that are not usable, and repeats what has failed.
    std::function<void(Link&)> rescue;
    // Every rail has given only faults for a while.
    std::function<void(Link&, Fault)> give_up;
  };

  RailWatch(Directory& directory, Pulses& pulses, std::chrono::milliseconds timeout,
            Actions actions)
      : directory_(directory),
        pulses_(pulses),
        round_(Duration(timeout) / kRoundsPerTimeout),
        actions_(std::move(actions)) {}

  // True if a round was due.
  bool tick(Time now, std::uint32_t sweeps);

 private:
  // False once the link needs no more watching.
  bool look_at(Link& link);
  RailMask judge_quiet(Link& link, RailMask busy, RailMask heard);
  void judge_starved(Link& link);
  RailMask review_out(Link& link, RailMask heard);
  void check_hope(Link& link);
  void take_out(Link& link, unsigned rail, const char* cause);
  void take_back(Link& link, unsigned rail);
  unsigned rounds_in(Duration time) const { return static_cast<unsigned>(time / round_) + 1; }

  Directory& directory_;
  Pulses& pulses_;
  const Duration round_;
  const Actions actions_;
  Time now_{};
  Time next_round_{};
  Time next_revival_{};
  std::array<Time, kMaxRails> next_warning_{};
};

}  // namespace weft::engine
