// The protocol for NICs with RDMA writes. A grant gives the address and keys of a receive buffer,
// and the sender writes the message there in stripes. A small message may go in an eager packet.
#pragma once

#include "engine/p2p/egress.h"
#include "engine/p2p/receiver.h"
#include "engine/p2p/sender_impl.h"
#include "engine/p2p/striping.h"

namespace weft::engine {

class WriteProtocol {
 public:
  // Starts a message as an eager packet or as writes. `grant` is null if the message has none yet.
  // Returns null if the message must wait, or if the connection has failed.
  template <Transport T>
  static Send* start_send(T& transport, Egress& egress, Sender& sender, const Buffer& buffer,
                          GrantRecord* grant) {
    if ((!grant || egress.prefers_packets_) && egress.may_send_eagerly(sender, buffer) &&
        (grant || sender.wants_to_send_eagerly()) && egress.eager_.can_take(sender.peer, buffer))
      return egress.eager_.start(transport, sender, buffer, grant);
    if (!grant) return nullptr;
    return start_writes(transport, egress, sender, buffer, *grant, sender.peer_generation);
  }

  // Spends the grant, cuts the message into stripes, and posts or queues each. `generation` is the
  // value for WriteImmediate::generation in every stripe: the receiver's generation for a message,
  // or the action code for a put. Returns null if the connection has failed.
  template <Transport T>
  static Send* start_writes(T& transport, Egress& egress, Sender& sender, const Buffer& buffer,
                            GrantRecord& grant, std::uint8_t generation);

  template <Transport T>
  static Posted post_stripe(T& transport, const SendDesc& out, const Stripe& stripe) {
    return transport.write(out, stripe.target, stripe.send->keys[stripe.rail]);
  }
  static bool is_eager(const Stripe& /*stripe*/) { return false; }
  // on_stripe_posted() and on_stripe_lost() do nothing, because writes are unordered and the loss
  // of one holds up no other.
  static void on_stripe_posted(Sender& /*sender*/, Stripe& /*stripe*/) {}
  static void on_stripe_lost(Sender& /*sender*/, const Stripe& /*stripe*/) {}
  // A new grant needs no check in this protocol. Even if the grant shows that the receiver has
  // reopened ingress, no eager packet was lost, because those go to the control endpoint, which
  // never closes.
  static void on_grant(Sender& /*sender*/) {}

  static bool allows_eager(const Capabilities& /*capabilities*/, const Peer& /*peer*/) {
    return true;
  }

  // Fills a new entry at once if an eager payload with its tag is waiting.
  static void on_entry_opened(Receiver& receiver, std::uint32_t number, std::int32_t tag) {
    if (RxBuffer* rx = receiver.eager_.oldest_waiting(tag, number)) receiver.deliver(*rx, number);
  }

  // Puts the entry's address, capacity and key slot into its grant. Returns the keys that must
  // follow the frame, which are none if the sender has them in a slot already.
  static std::span<const RemoteKey> address_grant(Receiver& receiver, const RecvEntry& entry,
                                                  wire::Grant& frame) {
    // An entry that an eager payload has filled is granted too, so that both ends count alike. Its
    // grant has no address, because its memory belongs to the caller again.
    const Memory* memory = entry.request ? entry.memory : nullptr;
    if (!memory) return {};
    auto& slots = receiver.slots_;
    auto slot = static_cast<unsigned>(std::ranges::find(slots, memory->serial) - slots.begin());
    std::span<const RemoteKey> keys;
    // A sender with a mailbox may pass over a grant, and would miss the slot that it defined.
    if (slot == slots.size() || receiver.mailbox_.rails != 0) {
      slot = receiver.next_slot_++ % wire::kKeySlots;
      slots[slot] = memory->serial;
      keys = std::span(memory->keys).first(receiver.peer.rails.count());
    }
    frame.keys = static_cast<std::uint8_t>(
        wire::Grant::Slot::put(slot) |
        wire::Grant::KeyCount::put(static_cast<std::uint32_t>(keys.size())));
    frame.address = memory->remote(entry.bytes.data());
    frame.capacity = static_cast<std::uint32_t>(entry.bytes.size());
    return keys;
  }
};

template <Transport T>
Send* WriteProtocol::start_writes(T& transport, Egress& egress, Sender& sender,
                                  const Buffer& buffer, GrantRecord& grant,
                                  std::uint8_t generation) {
  // An empty message still needs a valid region at each end, and NCCL may have given none.
  const bool empty = buffer.bytes.empty();
  const Memory& memory = empty ? egress.scratch_ : *buffer.memory;
  const std::span<const std::byte> source = empty ? memory.bytes.first(0) : buffer.bytes;
  if (empty) sender.redirect_to_scratch(grant);
  RailMask rails = grant.rails & memory.rails & sender.peer.rails.usable();
  if (rails == 0) rails = sender.fallback_rails(grant.rails & memory.rails);
  if (rails == 0) return nullptr;

  const RemoteSpan target{grant.frame.address, static_cast<std::uint32_t>(source.size())};
  const unsigned count = egress.stripe_count(target.size, rails);
  Send& send = sender.start(buffer, count);
  send.entry = grant.frame.entry;
  send.rails = grant.rails;
  send.keys = grant.keys;
  wire::WriteImmediate immediate{.connection = sender.peer_id,
                                 .generation = generation,
                                 .entry = send.entry & wire::WriteImmediate::Entry::max};
  if (grant.standing) {
    immediate.generation |= wire::WriteImmediate::kStanding;
    immediate.entry = wire::StandingEntry::pack(send.entry, grant.place);
    ++sender.counters.standing;
  }
  const std::uint16_t ingress_epoch = grant.frame.ingress_epoch;
  sender.grants.spend_on_write(grant, buffer, count);
  sender.peer.schedule_rail_check();
  const auto add = [&](unsigned index, std::uint32_t begin, Cut piece, bool last) {
    Stripe& stripe =
        sender.make_stripe(send, source.subspan(begin, piece.end - begin), memory, piece.rail);
    stripe.target = target.slice(begin, piece.end - begin).start;
    immediate.stripe = index;
    immediate.last = last;
    stripe.immediate = immediate.pack();
    stripe.ingress_epoch = ingress_epoch;
    const bool clear = sender.waiting.empty() && sender.may_write() &&
                       has_rail(sender.peer.rails.usable(), stripe.rail);
    if (!clear || !egress.post<WriteProtocol>(transport, sender, stripe))
      sender.waiting.push_back(stripe);
  };
  if (count == 1) {
    add(0, 0, {sender.peer.rails.pick(rails, target.size), target.size}, true);
  } else {
    std::array<Cut, kMaxRails> cuts;
    cut(sender.peer.rails, rails, target, std::span(cuts).first(count));
    for (std::uint32_t index = 0, begin = 0; index < count; begin = cuts[index++].end) {
      add(index, begin, cuts[index], index + 1 == count);
    }
  }
  if (!sender.waiting.empty()) egress.post_waiting(transport, sender);
  return &send;
}

}  // namespace weft::engine
