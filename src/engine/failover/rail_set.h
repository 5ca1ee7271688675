// Which of a link's rails to use, and what has been seen of each.
#pragma once

#include <cstdint>

#include "common/deadline.h"
#include "common/error.h"
#include "common/limits.h"

namespace weft::engine {

struct Health {
  RailMask usable = 0;  // For new work: the best of all.
  RailMask open = 0;    // Both ends have their endpoints.
  RailMask standby = 0;
  RailMask doubted = 0;  // Avoided until it next answers.
  RailMask out = 0;      // Given up for a while, with all that was on it.

  RailMask heard = 0;      // Something completed, in this round.
  RailMask delivered = 0;  // A stripe did, or an eager packet with none queued.
  RailMask ever_heard = 0;
  RailMask faulted = 0;  // Since any rail was heard.
  Fault setback;         // Of something that has yet to be done again.
  unsigned unheard_rounds = 0;
  unsigned hopeless_rounds = 0;
  bool needs_more = false;  // Some transfer can use only rails that are out.
  Time next_trial{};        // Of the rails that are out.

  // None if all of `allowed` are out.
  RailMask best_of(RailMask allowed) const {
    if ((allowed & usable) != 0) return allowed & usable;
    allowed &= open & ~out;
    return (allowed & ~doubted) != 0 ? allowed & ~doubted : allowed;
  }
  void choose() {
    if ((open & ~out) == 0) out &= ~open;
    usable = open & ~(out | doubted | standby);
    usable = best_of(kAnyRail);
  }
};

struct RailRecord {
  unsigned quiet_rounds = 0;     // It had work, and completed none.
  unsigned outrun_rounds = 0;    // Of those, when another rail answered.
  unsigned starved_rounds = 0;   // It answered, and delivered no stripe.
  unsigned dropping_rounds = 0;  // Since it delivered one.
  bool dropped_stripe = false;   // In this round.
  Fault fault;                   // Since it was heard.
  Duration hold_out{};
  Time since{};  // It went out, or came back.
};

// How fast a rail delivers. Time is counted in sweeps, which cost no clock and stop when we do.
struct Pace {
  static constexpr unsigned kFullWeight = 256;

  std::uint64_t bytes = 0;
  std::uint32_t stripes = 0;
  std::uint32_t busy_sweeps = 0;  // Less the sweep at which it became busy, while it is.
  unsigned weight = kFullWeight;
};

}  // namespace weft::engine
