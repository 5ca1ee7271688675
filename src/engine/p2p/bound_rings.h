// The sender's half of standing grants: which of its regions are bound to the receiver's rings, and
// whether a slot may be written without a grant. offered_rings.h has the receiver's half.
#pragma once

#include <array>

#include "engine/p2p/grant_record.h"
#include "engine/p2p/request.h"
#include "engine/wire/mail.h"

namespace weft::engine {

class BoundRings {
 public:
  // Where a slot of a bound ring is.
  struct Slot {
    RemoteAddr address;
    const wire::MailKeys& keys;
    RailMask rails;
  };

  bool any() const { return any_; }
  // The first entry that the receiver's caller may not have finished with.
  std::uint64_t consumed() const { return consumed_; }

  // Binds the region of `source` to the ring that `grant` offers, if the source is the same slot of
  // a region of the same size. `next_entry` is the first entry whose grant has not been applied.
  void bind(const Buffer& source, const GrantRecord& grant, std::uint64_t next_entry);
  // Records that an entry has been granted, whose buffer may be a slot of a bound ring.
  void on_grant(RemoteAddr address, std::uint64_t entry);

  // Gives the place of a message that starts at a slot of a bound region and fits that slot, and
  // otherwise no place.
  wire::Place place_of(const Buffer& source) const {
    for (unsigned index = 0; source.memory && index < wire::Place::kRings; ++index) {
      const Ring& ring = rings_[index];
      if (ring.serial != source.memory->serial || ring.slot_size == 0) continue;
      const std::uintptr_t offset =
          reinterpret_cast<std::uintptr_t>(source.bytes.data()) - ring.local;
      const std::uintptr_t slot = offset / ring.slot_size;
      if (slot < wire::Place::kSlots && offset % ring.slot_size == 0 && source.tag == ring.tag &&
          source.bytes.size() <= ring.slot_size)
        return {index, static_cast<unsigned>(slot)};
    }
    return {};
  }

  // True if the progress that has been read lets this entry be written to this place.
  bool may_write(wire::Place place, std::uint64_t entry) const {
    return entry < limit_ && rings_[place.ring()].free_from[place.slot()] <= consumed_;
  }
  // Takes in the newest progress in the mailbox. It ignores a record of a later ingress epoch than
  // `known_epoch`, which would let us write to endpoints that the receiver has stopped reading.
  void read_progress(const wire::Mailbox& mailbox, std::uint64_t nonce, std::uint16_t known_epoch);
  // Uses a place that may_write() has allowed.
  void use(wire::Place place, std::uint64_t entry) {
    rings_[place.ring()].free_from[place.slot()] = entry + 1;
  }
  Slot slot_at(wire::Place place) const {
    const Ring& ring = rings_[place.ring()];
    return {ring.remote + std::uint64_t{place.slot()} * ring.slot_size, ring.keys, ring.rails};
  }

 private:
  struct Ring {
    std::uint64_t serial = 0;  // The Memory::serial of our region. Zero if the ring is not bound.
    std::uintptr_t local = 0;  // The address of our region.
    RemoteAddr remote{};
    std::uint32_t slot_size = 0;
    std::int32_t tag = 0;
    wire::MailKeys keys{};
    RailMask rails = 0;
    // For each slot, the entry after the last one that may have used it. The slot is free once
    // `consumed_` has reached that.
    std::array<std::uint64_t, wire::Place::kSlots> free_from{};
  };

  bool any_ = false;
  std::uint64_t consumed_ = 0;
  std::uint64_t limit_ = 0;  // The first entry that the standing grants do not reach.
  std::array<Ring, wire::Place::kRings> rings_;
};

}  // namespace weft::engine
