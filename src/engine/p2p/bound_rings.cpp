// Binds a sender's regions to its receiver's rings, and follows the receiver's progress.
#include "engine/p2p/bound_rings.h"

#include <algorithm>

namespace weft::engine {

void BoundRings::bind(const Buffer& source, const GrantRecord& grant, std::uint64_t next_entry) {
  Ring& ring = rings_[grant.place.ring()];
  const std::uint32_t slot_size = grant.frame.capacity;
  const std::uint64_t offset = std::uint64_t{grant.place.slot()} * slot_size;
  // The grant of an empty message has been pointed at the scratch region.
  if (source.bytes.empty() || ring.serial == source.memory->serial || slot_size == 0 ||
      source.memory->bytes.size() != std::uint64_t{wire::Place::kSlots} * slot_size ||
      source.memory->offset_of(source.bytes.data()) != offset) {
    return;
  }
  ring = {.serial = source.memory->serial,
          .local = reinterpret_cast<std::uintptr_t>(source.memory->bytes.data()),
          .remote = grant.frame.address + (0 - offset),
          .slot_size = slot_size,
          .tag = grant.frame.tag,
          .keys = wire::narrow(grant.keys),
          .rails = grant.rails};
  // Any of the entries so far may have used any slot.
  ring.free_from.fill(next_entry);
  any_ = true;
}

void BoundRings::on_grant(RemoteAddr address, std::uint64_t entry) {
  for (Ring& ring : rings_) {
    const std::uint64_t offset =
        static_cast<std::uint64_t>(address) - static_cast<std::uint64_t>(ring.remote);
    if (offset < std::uint64_t{wire::Place::kSlots} * ring.slot_size)
      ring.free_from[offset / ring.slot_size] = entry + 1;
  }
}

void BoundRings::read_progress(const wire::Mailbox& mailbox, std::uint64_t nonce,
                               std::uint16_t known_epoch) {
  for (const wire::RingProgress& cell : mailbox.progress) {
    if (!wire::may_be_newer(cell, consumed_, limit_)) continue;
    wire::RingProgress progress;
    if (!wire::copy_if_whole(cell, nonce, progress) ||
        precedes(known_epoch, progress.ingress_epoch))
      continue;
    consumed_ = std::max(consumed_, progress.consumed);
    limit_ = std::max(limit_, progress.consumed + progress.ahead);
  }
}

}  // namespace weft::engine
