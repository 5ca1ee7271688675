// The part of a Flow that uses rings as NCCL's LL and LL128 protocols do, or misuses them.
#include <algorithm>

#include "sim/flow.h"

namespace weft::sim {
namespace {

constexpr int kRingTag = 7;

}  // namespace

// A few senders have larger slots than their receivers, or use them in another order. Their regions
// must never be bound.
void Flow::make_rings() {
  ring_plan_.emplace(random_);
  most_unconsumed_ = random_.percent(35) ? 24 : RingPlan::kSlots;
  calls_before_close_ = random_.one_of({0U, 100U});
  exact_receives_ = random_.percent(20);
  retracts_ = random_.percent(50);
  slot_skew_ = random_.percent(4) ? random_.between(1, RingPlan::kSlots - 1) : 0;
  for (Memories* memories : {&sources_, &destinations_}) {
    for (unsigned ring = 0; ring < RingPlan::kRings; ++ring) {
      const unsigned scale = memories == &sources_ && random_.percent(4) ? 2 : 1;
      const Region& region = memories->live.emplace_back(
          network_, RingPlan::kSlotSizes[ring] * RingPlan::kSlots * scale,
          random_.percent(memories->gpu_percent),
          memories->transport ? memories->transport->alive() : kAnyRail);
      memories->rings[ring] = &region.memory;
    }
    memories->used = kRegionSize;
  }
  for (unsigned ring = 0; ring < RingPlan::kRings; ++ring) {
    for (unsigned index = 0; index < RingPlan::kSlots; ++index)
      network_.expect_writes(slot_of(destinations_, {ring, index}).bytes);
  }
}

bool Flow::retracting_rings() {
  return retracts_ && std::ranges::any_of(destinations_.rings, [&](const engine::Memory* ring) {
           return to_.engine.retract_rings(*receiver_, *ring);
         });
}

void Flow::free_rings() {
  for (unsigned ring = 0; ring < RingPlan::kRings; ++ring) {
    for (unsigned index = 0; index < RingPlan::kSlots; ++index)
      network_.forbid_writes(slot_of(destinations_, {ring, index}).bytes);
    std::ranges::fill(destinations_.rings[ring]->bytes, Region::kUntouched);
  }
}

engine::Buffer Flow::slot_of(const Memories& memories, RingPlan::Slot slot) {
  const engine::Memory& memory = *memories.rings[slot.ring];
  const std::size_t size = memory.bytes.size() / RingPlan::kSlots;
  return {memory.bytes.subspan(slot.index % RingPlan::kSlots * size, size), kRingTag, &memory};
}

Flow::Message& Flow::add_in_ring(RingPlan::Slot slot, std::size_t size) {
  Message& message = messages_.emplace_back(
      Message{.pattern = random_.bits(),
              .size = size,
              .source = slot_of(sources_, {slot.ring, slot.index + slot_skew_}),
              .destination = slot_of(destinations_, slot),
              .number = messages_.size(),
              .in_ring = true});
  message.source.bytes = message.source.bytes.first(size);
  if (exact_receives_) message.capacity = size;
  // An empty receive uses none of its slot, so a later message may land there at any time.
  if (message.capacity == 0U) message.destination.bytes = message.destination.bytes.first(0);
  return message;
}

// Adds one send and one receive to the plan.
void Flow::schedule(Message& sent, const Message& received) {
  to_send_[sent.source.tag].push_back(&sent);
  to_receive_.push_back({&received});
}

void Flow::plan_in_rings(unsigned count) {
  if (!sender_ || !receiver_) return;
  for (; count > 0; --count) {
    const std::optional<RingPlan::Slot> slot = ring_plan_->next(random_);
    const std::size_t room = slot ? RingPlan::kSlotSizes[slot->ring] : 600;
    const std::size_t size = random_.percent(10) ? 0 : random_.below(room + 1);
    Message& message =
        slot
            ? add_in_ring(*slot, size)
            : messages_.emplace_back(Message{.pattern = random_.bits(),
                                             .size = size,
                                             .source = allocate(sources_, size, kRingTag),
                                             .destination = allocate(destinations_, size, kRingTag),
                                             .number = messages_.size()});
    schedule(message, message);
  }
}

void Flow::plan_misuse() {
  enum class Misuse { other_slot, short_receive, longer_than_slot, second_tag, freed_ring };
  tolerate_failure();
  last_ = true;
  const RingPlan::Slot slot = ring_plan_->next_in(random_.below(RingPlan::kRings));
  const std::size_t room = RingPlan::kSlotSizes[slot.ring];
  Message& message = add_in_ring(slot, 1 + random_.below(room));
  switch (random_.one_of({Misuse::other_slot, Misuse::short_receive, Misuse::longer_than_slot,
                          Misuse::second_tag, Misuse::freed_ring})) {
    case Misuse::other_slot:
      message.source.bytes = slot_of(sources_, {slot.ring, slot.index + random_.between(1, 7)})
                                 .bytes.first(message.size);
      break;
    case Misuse::short_receive:
      message.capacity = message.size - 1;
      break;
    case Misuse::longer_than_slot:
      if (message.source.memory->contains({message.source.bytes.data(), room + 1})) {
        message.size = room + 1;
        message.source.bytes = {message.source.bytes.data(), message.size};
        message.capacity = room;
      }
      break;
    case Misuse::freed_ring:
      calls_before_close_ = 500;
      close_receiver();
      break;
    case Misuse::second_tag: {
      // Each end gives the other tag to a different one of two successive slots.
      Message& other = add_in_ring(ring_plan_->next_in(slot.ring), message.size);
      std::swap(message.destination, other.destination);
      Message& odd = random_.percent(50) ? message : other;
      odd.source.tag = odd.destination.tag = kRingTag + 1;
      schedule(message, other);
      return schedule(other, message);
    }
  }
  schedule(message, message);
}

// Checks a message that has just been sent under a standing grant.
void Flow::check_standing(const Message& message) {
  constexpr std::size_t kMostEarly = 4;
  if (message.number >= consumed_ + unconsumed_.size()) {
    require(message.number < consumed_ + kMostEarly, "the sender is too far ahead of NCCL's proxy");
    ++traffic_.early;
  }
  // A receiver expects a fence to have discarded the arrivals only of the messages that could be
  // written before that fence.
  if (message.number < kMostEarly) return;
  const std::optional<std::uint16_t> epoch = messages_[message.number - kMostEarly].posted_in;
  require(epoch && !precedes(sender_->peer.ingress_epoch, *epoch),
          "the sender has used progress from after a fence that it does not know of");
}

// True unless the receiver must first consume an earlier message, as NCCL must if that has the same
// slot or is too far back.
bool Flow::is_free(const Message& message) const {
  const auto has_its_slot = [&](const Message* earlier) {
    return message.in_ring && earlier->destination.bytes.data() == message.destination.bytes.data();
  };
  return unconsumed_.size() < most_unconsumed_ && std::ranges::none_of(unconsumed_, has_its_slot);
}

// Acts as the GPU does, which reads a slot some time after its receive is done.
void Flow::consume() {
  const Message& message = *unconsumed_.front();
  if (!message.visible) return;
  if (message.in_ring) {
    check_bytes(message);
    std::ranges::fill(message.destination.bytes, Region::kUntouched);
    network_.expect_writes(message.destination.bytes);
  }
  unconsumed_.pop_front();
  ++consumed_;
  to_.consume(*receiver_);
}

}  // namespace weft::sim
