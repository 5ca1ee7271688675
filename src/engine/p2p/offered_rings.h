// The receiver's half of standing grants. NCCL receives every LL or LL128 message into one of the
// eight slots of a private ring, and says when its GPU has finished with each. So the sender can be
// allowed to write a slot before its receive is posted. bound_rings.h has the sender's half, and
// docs/internals/protocol.md explains why this is safe.
#pragma once

#include <array>
#include <utility>

#include "common/published.h"
#include "engine/p2p/request.h"
#include "engine/wire/mail.h"

namespace weft::engine {

// What has arrived of one message.
struct Arrivals {
  std::uint32_t received;  // How many bytes have been seen to arrive.
  std::uint32_t size;      // The message's size, if it is known other than from `received`.
  std::uint8_t arrived;    // A bit for each stripe that has arrived.
  // A bit for each stripe that the message has. Zero until the stripe marked as last has arrived.
  std::uint8_t expected;
  // True if some stripe was counted as placed although a fence discarded its arrival, so that
  // `received` may be less than `size`. For a copy to a GPU, true if it has completed but its
  // arrival has not been seen.
  bool confirmed;
  wire::Place place;  // The slot of a ring that the message is for, if any.
};

class OfferedRings {
 public:
  // The most messages that may land before their receives are posted. A GPU consumes them without
  // its proxy thread, and NCCL can hang if it gets further ahead: the proxy clears a flag when it
  // tests a receive, and the kernel of a later operation on a registered buffer sets that same flag
  // five or more steps on.
  static constexpr unsigned kMostEarly = 4;

  struct Early : Arrivals {
    RailMask rails;  // The rails that may have carried the message.
  };
  // How a receive's buffer relates to the rings.
  enum class Fit : std::uint8_t { outside, slot, misplaced };

  // True once a ring has been offered. The sender may then write to it at any time.
  bool any() const { return rings_[0].slot_size != 0; }
  std::int32_t tag() const { return tag_; }  // The tag of the receives into the rings.
  // True if a ring lies in `memory`, or in any memory if that is null.
  bool lie_in(const Memory* memory) const;

  // Makes a ring of the buffer's region, if it can be one and the buffer is one of its slots.
  // `entry` is the number of the buffer's entry.
  void offer(const Buffer& buffer, std::uint64_t entry);
  // Sets `place` if the result is Fit::slot.
  Fit locate(const Buffer& buffer, wire::Place& place) const;
  std::uint32_t slot_size(wire::Place place) const { return rings_[place.ring()].slot_size; }

  // Records that an entry uses a place. Returns the entry that must have been consumed, with all
  // before it, for the sender to take that place as free.
  std::uint64_t use(wire::Place place, std::uint64_t entry) {
    end_ = entry + 1;
    schedule_progress();
    return std::exchange(rings_[place.ring()].free_from[place.slot()], entry + 1);
  }
  // True if the sender is known to write to this place without a grant.
  bool is_bound(wire::Place place) const { return (bound_ >> place.ring() & 1) != 0; }
  void on_standing_write(wire::Place place) { bound_ |= 1U << place.ring(); }
  // Stops counting on the sender's having any binding, or any of the progress that was mailed.
  // Slots are then granted one by one, until the sender writes without a grant again.
  void distrust_sender();

  // What has arrived for one of the first kMostEarly entries that are not posted.
  Early& early(std::uint32_t entry) { return early_[entry % kMostEarly]; }

  // Counts a receive that the caller has finished with. True if the sender should be told. Only the
  // thread that posts the connection's receives calls this, and it needs no lock.
  bool count_consumed() { return ++consumed_ >= tell_at_.peek(); }
  std::uint64_t consumed() const { return consumed_.peek(); }

  // The newest progress that has been mailed: its `consumed`, and the first entry beyond its reach.
  std::uint64_t told_consumed() const { return told_consumed_; }
  std::uint64_t told_limit() const { return told_limit_; }
  // Gives the progress to mail. `oldest` and `next` are the receiver's first unretired entry, and
  // its first entry that is not posted.
  wire::RingProgress progress(std::uint64_t oldest, std::uint64_t next) const;
  // The offset in the mailbox that the next progress goes to.
  std::size_t next_cell() const;
  void on_mailed(const wire::RingProgress& progress);

 private:
  struct Ring {
    const Memory* memory = nullptr;  // Only ever compared, because it may have been deregistered.
    std::uintptr_t start = 0;
    std::uint32_t slot_size = 0;                                 // Zero if there is no ring.
    std::array<std::uint64_t, wire::Place::kSlots> free_from{};  // As in BoundRings.
  };

  void schedule_progress();

  Published<std::uint64_t> consumed_ = kFirstEntry;
  // The value of `consumed_` at which the sender should next be told.
  Published<std::uint64_t> tell_at_ = UINT64_MAX;
  std::uint64_t told_consumed_ = 0, told_limit_ = 0;
  std::uint64_t end_ = 0;  // The entry after the newest one that uses a ring.
  std::int32_t tag_ = 0;
  unsigned bound_ = 0;   // A bit for each ring that the sender is known to have bound.
  unsigned mailed_ = 0;  // How many RingProgress records have been mailed.
  std::array<Early, kMostEarly> early_{};
  std::array<Ring, wire::Place::kRings> rings_;
};

}  // namespace weft::engine
