// Places a connection's messages in rings as NCCL places those of its LL and LL128 protocols.
#pragma once

#include <array>
#include <optional>

#include "engine/wire/immediate.h"
#include "sim/random.h"

namespace weft::sim {

// NCCL numbers a connection's steps once for all three protocols, and a step's slot is its number
// modulo eight. An operation keeps to one protocol, and one with Simple skips steps.
class RingPlan {
 public:
  static constexpr unsigned kRings = wire::Place::kRings, kSlots = wire::Place::kSlots;
  // The second ring's slots are no power of two, as LL128's are not, and hold striped messages.
  static constexpr std::array<std::size_t, kRings> kSlotSizes{256, 1152};

  struct Slot {
    unsigned ring, index;
  };

  explicit RingPlan(Random& random) : longest_(random.one_of({2U, 14U, 14U})) {}

  // Gives the next message's slot, or nothing for a message of the Simple protocol.
  std::optional<Slot> next(Random& random) {
    if (left_ == 0) {
      protocol_ = random.one_of({0U, 0U, 1U, 1U, kSimple});
      left_ = random.one_of({1U, 2U, longest_});
      if (protocol_ == kSimple) step_ += random.below(kSlots);
    }
    --left_;
    const Slot slot = next_in(protocol_);
    return protocol_ == kSimple ? std::nullopt : std::optional(slot);
  }
  Slot next_in(unsigned ring) { return {ring, step_++ % kSlots}; }

 private:
  static constexpr unsigned kSimple = kRings;

  // The most messages in an operation. With short operations, a slot often comes round early.
  unsigned longest_;
  unsigned step_ = 0;
  unsigned protocol_ = 0;
  unsigned left_ = 0;  // How many more messages the current operation has.
};

}  // namespace weft::sim
