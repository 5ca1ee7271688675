#include "engine/p2p/receiver.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "engine/p2p/errors.h"
#include "engine/p2p/receiving.h"
#include "engine/p2p/tagged_protocol.h"

namespace weft::engine {
namespace {

constexpr unsigned kCreditToHold = 4;
constexpr unsigned kTicksOfHold = 2;  // The first may come at once.

}  // namespace

Receiver::Receiver(const Identity& identity, Ingress& ingress)
    : Inbound(identity),
      ingress_(ingress),
      request_records_(ingress.requests, 2 * kMaxReceives),
      entry_records_(ingress.entries, kMaxEntries),
      errands_(ingress.errands, *this),
      tagged_base_(tagged_base(++ingress.last_serial)),
      eager_(ingress.credits) {}

Receiver::~Receiver() {
  for (; oldest_ != next_; ++oldest_) {
    if (EntryNotes* notes = entry(oldest_).notes.get(); notes && entry(oldest_).request) {
      mark_abandoned(*this, notes->label);
      notes->whole.end();
    }
    entry_records_.give_back(entry(oldest_));
  }
  for (Request& request : requests_) {
    if (RequestNotes* notes = request.notes.get()) notes->whole.end();
    release(request);
  }
  ingress_.unfilled -= unfilled_;
}

void Receiver::expect_tagged(std::uint32_t number) {
  Entry& expected = entry(number);
  expected.ingress_epoch = ingress_.directory.ingress_epoch();
  Errand& errand = errands_.add(Errand::Purpose::receive, tagged_rail(number, link), expected.bytes,
                                expected.memory);
  errand.entry = number;
  const bool by_tag = matches_by_tag(ingress_.capabilities, link);
  errand.match =
      match_of(tagged_base_ + (by_tag ? static_cast<std::uint32_t>(expected.tag) : number));
}

Request* Receiver::flush(const Buffer& buffer) {
  // An earlier flush may have been issued for these bytes too, and may not have finished.
  const unsigned rails = std::exchange(unflushed_, 0) | errands_.flushing();
  if (rails == 0) return nullptr;
  if (flushes_ == kMaxReceives) {
    fail(errors::too_many_flushes());
    return nullptr;
  }
  Request& request = open_request(std::popcount(rails), 0);
  ++flushes_;
  for (unsigned rail = 0; rail < link.rails; ++rail) {
    if ((rails >> rail & 1) == 0) continue;
    errands_.add(Errand::Purpose::flush, rail, buffer.bytes, buffer.memory).flush = &request;
  }
  if (ReceiverTimeline* timeline = timeline_.get())
    timeline->flush_posted(*this, *request.notes.get());
  return &request;
}

// A sender that is using its credit, and has some to spare, needs no grant for a small message. So
// several can share a packet.
bool Receiver::hold_grants() {
  releasing_ |= !latest_by_packet_ || eager_.lent() <= kCreditToHold || report_due_;
  quiet_ticks_ = 0;
  releasing_ ? ingress_.holding.remove(*this) : ingress_.holding.ensure_listed(*this);
  return !releasing_;
}

// The next receive usually lets them go, once this message is in its caller's hands.
void Receiver::on_fill_while_holding() {
  quiet_ticks_ = 0;
  if (!latest_by_packet_ || eager_.lent() <= kCreditToHold / 2) link.ask_to_speak(*this);
}

void Receiver::review_hold() {
  if (++quiet_ticks_ < kTicksOfHold) return;
  releasing_ = true;
  ingress_.holding.remove(*this);
  link.ask_to_speak(*this);
}

[[gnu::flatten]] bool Receiver::speak(wire::Writer& packet) {
  if (failure() || ending()) return true;
  if (ingress_.holds_grants && hold_grants()) return true;
  if (report_due_ && !report(packet)) return false;
  const bool small_traffic = ingress_.eager_max > 0 && latest_size_ <= ingress_.eager_max;
  if (small_traffic &&
      (!ingress_.capabilities.tagged || matches_by_tag(ingress_.capabilities, link)))
    eager_.lend();
  const std::size_t longest = sizeof(wire::Grant) + link.rails * sizeof(RemoteKey);
  wire::Writer rest =
      packet;  // Its stores could alias `packet`, which would be read again each time.
  while (granted_ != next_ && rest.room() >= longest) grant(granted_++, rest);
  packet = rest;
  retire();
  releasing_ = granted_ != next_;
  return !releasing_;
}

// An entry that an eager payload has filled is granted too, so that both ends count alike, but
// with no address: its memory is the caller's again.
void Receiver::grant(std::uint32_t number, wire::Writer& packet) {
  const Entry& granted = entry(number);
  wire::Grant frame{.connection = peer_id,
                    .nonce = short_nonce(),
                    .entry = number,
                    .tag = granted.tag,
                    .eager_limit = static_cast<std::uint8_t>(eager_.limit()),
                    .unretired = static_cast<std::uint8_t>(number - oldest_),
                    .ingress_epoch = ingress_.directory.ingress_epoch()};
  std::span<const RemoteKey> keys;
  if (ingress_.capabilities.tagged) {
    frame.address = tagged_base_;
    frame.capacity = static_cast<std::uint32_t>(granted.bytes.size());
    frame.ingress_epoch = granted.ingress_epoch;
  } else if (const Memory* memory = granted.request ? granted.memory : nullptr) {
    auto slot = static_cast<unsigned>(std::ranges::find(slots_, memory->serial) - slots_.begin());
    if (slot == slots_.size()) {
      slot = next_slot_++ % wire::kKeySlots;
      slots_[slot] = memory->serial;
      keys = std::span(memory->keys).first(link.rails);
    }
    frame.keys = static_cast<std::uint8_t>(
        wire::Grant::Slot::put(slot) |
        wire::Grant::KeyCount::put(static_cast<std::uint32_t>(keys.size())));
    frame.address = memory->remote(granted.bytes.data());
    frame.capacity = static_cast<std::uint32_t>(granted.bytes.size());
  }
  packet.put(frame);
  packet.put_bytes(std::as_bytes(keys));
}

void Receiver::on_errand(Errand& errand, const Completion& completion) {
  if (errand.purpose == Errand::Purpose::receive) {
    on_tagged(errand, completion);
  } else if (completion.fault) {
    fail(errors::gpu_unreachable(errand.rail, errand.bytes.size(), completion.fault));
  } else if (errand.purpose == Errand::Purpose::deliver) {
    eager_.consume(*errand.envelope);
    count_stripes(errand.entry, kLoopCompleted);
  } else if (--errand.flush->pending == 0) {
    if (RequestNotes* notes = errand.flush->notes.get()) notes->whole.end();
  }
  errands_.finish(errand);
}

void Receiver::on_tagged(const Errand& errand, const Completion& completion) {
  if (completion.length > errand.bytes.size()) {
    return fail(errors::oversized(completion.length, errand.bytes.size()),
                wire::Close::Reason::oversized);
  }
  if (completion.fault) {
    return fail(errors::receive_failed(errand.rail, errand.bytes.size(), completion.fault));
  }
  if (completion.immediate == kSentEarly) {
    ++counters.eager;
    eager_.repay();
  }
  ++counters.messages;
  note_arrival(errand.entry, errand.rail, completion.length);
  fill(errand.entry);
}

void Receiver::deliver_to_gpu(Envelope& envelope, std::uint32_t number) {
  Entry& target = entry(number);
  target.looped = true;
  target.expected = kLoopArrived | kLoopCompleted;
  target.size = static_cast<std::uint32_t>(envelope.payload.size());
  ++looped_;
  eager_.set_aside(envelope);
  Errand& errand = errands_.add(Errand::Purpose::deliver, envelope.rail,
                                target.bytes.first(envelope.payload.size()), target.memory);
  errand.entry = number;
  errand.envelope = &envelope;
}

bool Receiver::any_unfilled(const Memory* memory, auto matches) const {
  for (std::uint32_t number = oldest_; number != next_; ++number) {
    const Entry& open = entry(number);
    if (open.request && (!memory || open.memory == memory) && matches(number)) return true;
  }
  return false;
}

bool Receiver::awaits(const Memory* memory) const {
  return errands_.concern(memory) || any_unfilled(memory, [](std::uint32_t) { return true; });
}

bool Receiver::exposes(const Memory* memory) const {
  const auto reachable = [&](std::uint32_t number) {
    return entry(number).looped || (precedes(number, granted_) && !all_arrived());
  };
  return !fenced_ && (errands_.concern(memory) || any_unfilled(memory, reachable));
}

}  // namespace weft::engine
