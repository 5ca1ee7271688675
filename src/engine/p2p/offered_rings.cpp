// Recognises a receiver's rings, and works out how far their standing grants reach.
#include "engine/p2p/offered_rings.h"

#include <algorithm>
#include <cstddef>

namespace weft::engine {

bool OfferedRings::lie_in(const Memory* memory) const {
  if (!memory) return any();
  return std::ranges::count(rings_, memory, &Ring::memory) > 0;
}

// Up to NCCL 2.28, a point-to-point receive gives its message's size and not its slot's.
void OfferedRings::offer(const Buffer& buffer, std::uint64_t entry) {
  const auto ring = std::ranges::find(rings_, 0U, &Ring::slot_size);
  const Memory& memory = *buffer.memory;
  const std::size_t slot_size = memory.bytes.size() / wire::Place::kSlots;
  if (ring == rings_.end() || slot_size == 0 || slot_size > kMaxMessage ||
      memory.bytes.size() % wire::Place::kSlots != 0 || buffer.bytes.size() > slot_size ||
      memory.offset_of(buffer.bytes.data()) % slot_size != 0) {
    return;
  }
  *ring = {.memory = &memory,
           .start = reinterpret_cast<std::uintptr_t>(memory.bytes.data()),
           .slot_size = static_cast<std::uint32_t>(slot_size)};
  tag_ = buffer.tag;
  ring->free_from.fill(entry);
}

OfferedRings::Fit OfferedRings::locate(const Buffer& buffer, wire::Place& place) const {
  const auto address = reinterpret_cast<std::uintptr_t>(buffer.bytes.data());
  for (unsigned index = 0; index < wire::Place::kRings; ++index) {
    const Ring& ring = rings_[index];
    const std::uintptr_t offset = address - ring.start;
    if (offset >= std::uint64_t{wire::Place::kSlots} * ring.slot_size) {
      if (ring.start - address < buffer.bytes.size()) return Fit::misplaced;
      continue;
    }
    if (offset % ring.slot_size != 0 || buffer.bytes.size() > ring.slot_size) return Fit::misplaced;
    place = wire::Place(index, static_cast<unsigned>(offset / ring.slot_size));
    return Fit::slot;
  }
  return Fit::outside;
}

wire::RingProgress OfferedRings::progress(std::uint64_t oldest, std::uint64_t next) const {
  const std::uint64_t finished = std::min(consumed(), oldest);
  const std::uint64_t limit =
      std::min(std::max(next, finished + kMostEarly), oldest + wire::StandingEntry::kWindow);
  return {.consumed = finished, .ahead = static_cast<std::uint32_t>(limit - finished)};
}

std::size_t OfferedRings::next_cell() const {
  return offsetof(wire::Mailbox, progress) +
         mailed_ % wire::Mailbox::kProgressCells * sizeof(wire::RingProgress);
}

void OfferedRings::on_mailed(const wire::RingProgress& progress) {
  ++mailed_;
  told_consumed_ = progress.consumed;
  told_limit_ = progress.consumed + progress.ahead;
  schedule_progress();
}

void OfferedRings::distrust_sender() {
  bound_ = 0;
  told_consumed_ = told_limit_ = 0;
  schedule_progress();
}

// Progress is mailed after every second message, so a sender can always write three of the
// kMostEarly. None is mailed while the connection carries only messages outside the rings.
void OfferedRings::schedule_progress() {
  constexpr unsigned kStep = 2;
  tell_at_ = told_consumed_ < end_ ? told_consumed_ + kStep : UINT64_MAX;
}

}  // namespace weft::engine
