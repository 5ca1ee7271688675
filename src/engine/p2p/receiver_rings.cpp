// A Receiver's part in standing grants: which entries need no grant of their own, and messages that
// land before their receives are posted.
#include "engine/p2p/receiver_impl.h"
#include "engine/p2p/staging.h"

namespace weft::engine {

// Finds out which slot of a ring, if any, the entry that has just been opened is. If the sender can
// write that slot without a grant, the entry counts as granted.
void Receiver::place_in_ring(const Buffer& buffer, bool into_ring, bool alone) {
  using Fit = OfferedRings::Fit;
  RecvEntry& added = entry(next() - 1);
  // Receives with different tags are consumed in any order, so their count would not say which.
  if (rings_.any() && (!alone || buffer.tag != rings_.tag()))
    return fail(errors::ring_misused("a connection with LL or LL128 rings has a second tag"));
  Fit fit = rings_.locate(buffer, added.place);
  if (fit == Fit::outside && into_ring && alone) {
    offer_ring(buffer);
    fit = rings_.locate(buffer, added.place);
  }
  if (fit == Fit::misplaced && !buffer.bytes.empty())
    return fail(
        errors::ring_misused("a receive into an LL or LL128 ring is not for one whole slot"));
  take_place(added);
}

Request* Receiver::post_into_ring(const Buffer& buffer) {
  assert(may_take_short_path() && rings_.any());
  wire::Place place;
  if (buffer.tag != rings_.tag() || !is_plain(buffer) ||
      rings_.locate(buffer, place) != OfferedRings::Fit::slot) [[unlikely]] {
    return nullptr;
  }
  // A message that has landed early in another slot, or is too large, must fail this very call.
  const OfferedRings::Early& early = rings_.early(next());
  if (early.arrived != 0 && (early.place != place || early.confirmed ||
                             early.received > buffer.bytes.size())) [[unlikely]]
    return nullptr;
  Request& request = open_request(1, 1);
  ++receives_;
  RecvEntry& added = open_entry(request, buffer, 0);
  added.place = place;
  take_place(added);
  schedule_grants();
  return &request;
}

// Records the newest entry's use of its place, if it has one, and gives it what has arrived early.
void Receiver::take_place(RecvEntry& added) {
  const std::uint32_t number = next() - 1;
  OfferedRings::Early& early = rings_.early(number);
  const std::uint64_t free_from = added.place ? rings_.use(added.place, next_ - 1) : 0;
  if (granted_ == number && added.place && added.request && !added.via_loopback &&
      (early.arrived != 0 || standing_grant_covers(added.place, free_from))) {
    ++granted_;
  }
  if (early.arrived != 0) adopt(std::exchange(early, {}));
}

// A caller that has never consumed a receive gets no ring. Nor is one offered that lacks a rail,
// because the sender would never learn that rail's key.
void Receiver::offer_ring(const Buffer& buffer) {
  const bool first = !rings_.any();
  const RailMask rails = first_rails(peer.rails.count());
  if (!may_mail() || (first && ingress_.ring_permits == 0) || rings_.consumed() == kFirstEntry ||
      buffer.bytes.empty() || (buffer.memory->rails & rails) != rails) {
    return;
  }
  rings_.offer(buffer, next_ - 1);
  if (!first || !rings_.any()) return;
  --ingress_.ring_permits;
  ingress_.with_rings.push_back(*this);
}

// True if the rings' progress lets the sender write the newest entry, or soon will. `free_from` is
// what OfferedRings::use has returned for it.
bool Receiver::standing_grant_covers(wire::Place place, std::uint64_t free_from) {
  const std::uint64_t number = next_ - 1, oldest = in_full(oldest_);
  const wire::RingProgress now = rings_.progress(oldest, next_);
  if (!may_mail() || !rings_.is_bound(place) || free_from > now.consumed ||
      number >= now.consumed + now.ahead) {
    return false;
  }
  // If the sender has this many small messages to write first, the progress that they cause will
  // reach it in time.
  constexpr unsigned kPlenty = 5;
  const std::uint64_t limit = rings_.told_limit();
  const bool told = number < limit && free_from <= rings_.told_consumed();
  const bool can_wait =
      number >= limit && limit >= oldest + kPlenty && latest_size_ <= Staging::kLargest;
  progress_due_ |= !told && !can_wait;
  return true;
}

// Gives the newest entry what has arrived for it before it was posted.
void Receiver::adopt(const OfferedRings::Early& early) {
  const std::uint32_t number = next() - 1;
  RecvEntry& added = entry(number);
  if (early.place != added.place || !added.request || added.via_loopback)
    return fail(errors::wrong_slot());
  const std::uint32_t size = early.confirmed ? early.size : early.received;
  if (size > added.bytes.size()) return fail_oversized(size, added);
  static_cast<Arrivals&>(added) = early;
  if (added.memory && added.memory->on_gpu)
    note_gpu_write(early.rails & added.memory->rails & first_rails(peer.rails.count()));
  count_stripes(number, early.arrived);
}

void Receiver::on_standing_stripe(const wire::WriteImmediate& immediate, unsigned rail,
                                  std::uint32_t length) {
  // A closing sender confirms all its placements, and an arrival that is read after those may be
  // too old to be recognised by the few bits that it has of its entry.
  if (late_arrivals_ || failure()) return;
  using wire::StandingEntry;
  const std::uint32_t ahead = (immediate.entry - oldest_) & StandingEntry::Number::max;
  const std::uint32_t number = oldest_ + ahead;
  const wire::Place place = StandingEntry::place_of(immediate.entry);
  if (ahead >= std::min(writable_count(), StandingEntry::kWindow) || rings_.slot_size(place) == 0)
    return fail(errors::not_open());
  rings_.on_standing_write(place);

  if (precedes(number, next())) {
    const RecvEntry& target = entry(number);
    if (!target.request || target.via_loopback) return fail(errors::not_open());
    if (target.place != place) return fail(errors::wrong_slot());
    return add_stripe(number, immediate, rail, length);
  }

  OfferedRings::Early& early = rings_.early(number);
  const auto bit = static_cast<std::uint8_t>(1U << immediate.stripe);
  if ((early.arrived & bit) != 0) return;
  if ((early.arrived != 0 && early.place != place) ||
      length > rings_.slot_size(place) - early.received)
    return fail(errors::not_open());
  early.place = place;
  early.arrived |= bit;
  early.received += length;
  early.rails |= rail_bit(rail);
  if (immediate.last) early.expected = static_cast<std::uint8_t>(2 * bit - 1);
  counters.count_transfer(rail, length);
  if (const ReceiverTracer* tracer = tracer_.get())
    tracer->arrived_early(*this, number - next(), rail, length);
}

void Receiver::on_consumed() {
  if (rings_.consumed() > next_ - receives_)
    return fail(errors::ring_misused("irecvConsumed was called for a receive that is not done"));
  progress_due_ = true;
  schedule_grants();
}

// The sender may write to a ring at any time, so the connection cannot outlive one. Closing the
// ring's key would not be enough to stop it either, because a later registration may get the same
// key and address.
void Receiver::on_withdrawal(const Memory& memory) {
  if (!rings_.lie_in(&memory)) return;
  fail(errors::ring_withdrawn(),
       unfilled_ == 0 ? wire::Close::Reason::finished : wire::Close::Reason::aborted);
}

bool Receiver::retract_rings(const Memory& memory) {
  if (!rings_.lie_in(&memory) || !exposes(&memory) || unfilled_ != 0 || ending()) return false;
  if (!failure()) {
    wants_close_answer_ = true;
    on_withdrawal(memory);
  }
  return wants_close_answer_;
}

}  // namespace weft::engine
