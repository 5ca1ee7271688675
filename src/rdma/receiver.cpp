#include "rdma/receiver.h"

#include <algorithm>

#include "rdma/errors.h"
#include "rdma/placement.h"
#include "tracing_impl/tracer.h"

namespace weft::rdma {

Receiver::Receiver(const link::Identity& identity, Ingress& ingress)
    : Connection(identity),
      ingress_(ingress),
      request_records_(ingress.requests, kMaxReceives),
      entry_records_(ingress.entries, kMaxEntries),
      eager_(ingress.credits) {}

Receiver::~Receiver() {
  for (; oldest_ != next_; ++oldest_) entry_records_.give_back(entry(oldest_));
  for (Request& request : requests_) release(request);
  ingress_.unfilled -= unfilled_;
}

bool Receiver::has_room(std::size_t entries) const {
  // EFA does not guard its completion queues, and each entry can add one completion to each rail.
  // Half the room is for first receives, which must never wait for another connection.
  const bool queues_have_room =
      unfilled_ == 0 || ingress_.unfilled + entries <= ingress_.arrival_room / 2;
  return request_count_ < kMaxReceives && next_ - oldest_ + entries <= kMaxEntries &&
         queues_have_room;
}

Request* Receiver::post(std::span<const Buffer> buffers) {
  if (!has_room(buffers.size())) return nullptr;
  Request& request = request_records_.take();
  request.connection = this;
  request.pending = request.count = static_cast<std::uint32_t>(buffers.size());
  requests_.push_back(request);
  ++request_count_;
  unfilled_ += request.count;
  ingress_.unfilled += request.count;

  std::uint8_t index = 0;
  for (const Buffer& buffer : buffers) {
    const std::uint32_t number = next_++;
    Entry& added = entry_records_.take();
    added = {.request = &request,
             .bytes = buffer.bytes.first(std::min<std::size_t>(buffer.bytes.size(), kMaxMessage)),
             .memory = buffer.bytes.empty() ? nullptr : buffer.memory,
             .tag = buffer.tag,
             .index = index++};
    window_[number % kMaxEntries] = &added;
    trace::emit(trace::ReceivePosted{.connection = nonce,
                                     .entry = number,
                                     .capacity = static_cast<std::uint32_t>(added.bytes.size()),
                                     .tag = buffer.tag});
    if (link::Envelope* envelope = eager_.oldest_waiting(buffer.tag)) deliver(*envelope, number);
  }
  link.ask_to_speak(*this);
  return &request;
}

void Receiver::release(Request& request) {
  --request_count_;
  request_records_.give_back(request);
}

bool Receiver::speak(wire::Writer& packet) {
  if (failure() || ending()) return true;
  if (small_traffic_) eager_.lend();
  const std::size_t longest = sizeof(wire::Grant) + link.rails * sizeof(RemoteKey);
  while (granted_ != next_ && packet.room() >= longest) grant(granted_++, packet);
  retire();
  return granted_ == next_;
}

// An entry that an eager payload has filled is granted too, so that both ends count alike, but
// with no address: its memory is the caller's again.
void Receiver::grant(std::uint32_t number, wire::Writer& packet) {
  const Entry& granted = entry(number);
  wire::Grant frame{.connection = peer_id,
                    .nonce = short_nonce(),
                    .entry = number,
                    .tag = granted.tag,
                    .eager_limit = eager_.limit(),
                    .ingress_epoch = ingress_.directory.ingress_epoch()};
  std::span<const RemoteKey> keys;
  if (const port::Memory* memory = granted.request ? granted.memory : nullptr) {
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
  trace::emit(trace::GrantSent{.connection = nonce, .entry = number});
}

void Receiver::on_stripe(const wire::WriteImmediate& immediate, unsigned rail,
                         std::uint32_t length) {
  const std::uint32_t ahead = (immediate.entry - oldest_) & wire::WriteImmediate::Entry::max;
  const std::uint32_t number = oldest_ + ahead;
  if (ahead >= granted_ - oldest_ || !entry(number).request) {
    return fail(errors::protocol_broken("the peer wrote to a buffer that was not open"));
  }
  Entry& target = entry(number);
  const auto bit = static_cast<std::uint8_t>(1U << immediate.stripe);
  if ((target.arrived & bit) != 0) return;
  if (length > target.bytes.size() - target.received) {
    return fail(errors::protocol_broken("the peer wrote more than it was granted"));
  }
  trace::emit(
      trace::StripeArrived{.connection = nonce, .entry = number, .rail = rail, .bytes = length});
  counters.count_transfer(rail, length);
  target.received += length;
  target.arrived |= bit;
  if (immediate.last) target.expected = static_cast<std::uint8_t>(2 * bit - 1);
  if (target.arrived != target.expected) return;
  ++counters.messages;
  fill(number, false);
}

void Receiver::on_eager(link::Envelope& envelope) {
  if (failure()) return;  // Its buffers may be gone.
  if (!eager_.add(envelope)) return fail(errors::protocol_broken("the peer sent without credit"));
  while (link::Envelope* next = eager_.admit()) {
    ++counters.messages;
    ++counters.eager;
    counters.count_transfer(next->rail, next->payload.size());
    match(*next);
  }
}

// An entry below the floor was the sender's to write to, and that write may be on its way.
void Receiver::match(link::Envelope& envelope) {
  const std::uint32_t floor = envelope.eager.floor;
  if (precedes(granted_, floor)) {
    return fail(errors::protocol_broken("the peer has seen a grant that was never sent"));
  }
  for (std::uint32_t number = precedes(floor, oldest_) ? oldest_ : floor; number != next_;
       ++number) {
    const Entry& candidate = entry(number);
    if (candidate.request && candidate.tag == envelope.eager.tag) return deliver(envelope, number);
  }
}

void Receiver::deliver(link::Envelope& envelope, std::uint32_t number) {
  Entry& target = entry(number);
  if (envelope.payload.size() > target.bytes.size()) {
    return fail(errors::oversized(envelope.payload.size(), target.bytes.size()),
                wire::Close::Reason::oversized);
  }
  place_in_order(envelope.payload, target.bytes.data());
  target.received = static_cast<std::uint32_t>(envelope.payload.size());
  eager_.consume(envelope);
  fill(number, true);
}

void Receiver::fill(std::uint32_t number, bool eager) {
  Entry& filled = entry(number);
  trace::emit(trace::ReceiveFilled{
      .connection = nonce, .entry = number, .bytes = filled.received, .eager = eager});
  filled.request->sizes[filled.index] = filled.received;
  --filled.request->pending;
  filled.request = nullptr;
  --unfilled_;
  --ingress_.unfilled;
  small_traffic_ = ingress_.eager_max > 0 && filled.received <= ingress_.eager_max;
  retire();
}

void Receiver::retire() {
  for (; oldest_ != granted_ && !entry(oldest_).request; ++oldest_) {
    entry_records_.give_back(entry(oldest_));
  }
}

bool Receiver::unfilled_before(std::uint32_t end, const port::Memory* memory) const {
  for (std::uint32_t number = oldest_; number != end; ++number) {
    const Entry& open = entry(number);
    if (open.request && (!memory || open.memory == memory)) return true;
  }
  return false;
}

bool Receiver::awaits(const port::Memory* memory) const { return unfilled_before(next_, memory); }

bool Receiver::exposes(const port::Memory* memory) const {
  return !fenced_ && !all_arrived() && unfilled_before(granted_, memory);
}

void Receiver::on_ingress_closed() {
  if (!exposes(nullptr)) return;
  fenced_ = true;
  fail(errors::endpoints_closed());
}

}  // namespace weft::rdma
