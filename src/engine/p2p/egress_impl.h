// The functions of Egress and EagerTx that run for every message that is sent.
#pragma once

#include <cstring>

#include "engine/p2p/egress.h"
#include "engine/p2p/sender_impl.h"
#include "engine/p2p/tagged_protocol.h"
#include "engine/p2p/write_protocol.h"

namespace weft::engine {

template <Transport T>
Send* Egress::start(T& transport, Sender& sender, const Buffer& buffer) {
  if (!sender.has_room()) return nullptr;
  GrantRecord* grant = sender.find_grant(buffer);
  if (grant && buffer.bytes.size() > grant->frame.capacity) {
    sender.fail(errors::oversized(buffer.bytes.size(), grant->frame.capacity),
                wire::Close::Reason::oversized);
    return nullptr;
  }
  return with_protocol(
      protocol_, [&]<class P>() { return P::start_send(transport, *this, sender, buffer, grant); });
}

template <Transport T>
Send* Egress::start_plainly(T& transport, Sender& sender, const Buffer& buffer) {
  assert(sender.may_send_plainly());
  const std::size_t size = buffer.bytes.size();
  if (size - 1 >= largest_whole_ || !buffer.memory->contains(buffer.bytes) || !sender.has_room())
      [[unlikely]]
    return nullptr;
  if (sender.grants.rings().any()) return start_in_ring(transport, sender, buffer);
  const wire::MailedGrant* mail = sender.grants.read_mail();
  if (!mail || mail->tag != buffer.tag || size > mail->capacity || mail->place != 0 ||
      mail->ingress_epoch != sender.ingress_epoch) [[unlikely]]
    return nullptr;
  const BoundRings::Slot to{mail->address, mail->keys, mail->rails};
  const unsigned rail = choose_rail(sender.peer, to.rails & buffer.memory->rails, size);
  if (rail == kMaxRails) [[unlikely]]
    return nullptr;
  using Entry = wire::WriteImmediate::Entry;
  const std::uint32_t immediate =
      sender.plain_immediate_ | Entry::put(sender.grants.first_unseen_entry() & Entry::max);
  sender.grants.spend_at_once(*mail, static_cast<std::uint32_t>(size));
  return &write_whole(transport, sender, buffer, to, immediate, rail);
}

// Starts a small message under a standing grant, or gives null. If the message is in host memory it
// is staged, so that NCCL's next operation need not wait for the acknowledgement.
template <Transport T>
Send* Egress::start_in_ring(T& transport, Sender& sender, Buffer buffer) {
  const wire::Place place = sender.grants.standing_place(buffer, sender.peer.ingress_epoch);
  if (!place) [[unlikely]]
    return nullptr;
  const BoundRings::Slot to = sender.grants.rings().slot_at(place);
  const std::size_t size = buffer.bytes.size();
  const unsigned rail = choose_rail(sender.peer, to.rails & buffer.memory->rails, size);
  if (rail == kMaxRails) [[unlikely]]
    return nullptr;
  using Immediate = wire::WriteImmediate;
  const std::uint32_t immediate =
      sender.plain_immediate_ | Immediate::Generation::put(Immediate::kStanding) |
      Immediate::Entry::put(wire::StandingEntry::pack(sender.grants.first_unseen_entry(), place));
  sender.grants.spend_at_once(place, static_cast<std::uint32_t>(size));
  ++sender.counters.standing;

  const bool staged = !buffer.memory->on_gpu && size <= Staging::kLargest &&
                      pools_.staging.can_take(to.rails) && sender.skips_sample();
  if (staged) {
    std::byte* copy = pools_.staging.take();
    std::memcpy(copy, buffer.bytes.data(), size);
    buffer = {{copy, size}, buffer.tag, &pools_.staging.memory()};
  }
  Send& send = write_whole(transport, sender, buffer, to, immediate, rail);
  if (staged) {
    send.staged = send.watched = true;
    send.copy = buffer.bytes.data();
    // A send that the provider has not accepted would have to wait for the backstop.
    send.done_early = sender.waiting.empty();
  }
  return &send;
}

// Chooses which of `rails` a small message is written on. Gives kMaxRails if none is usable, or if
// the peer has used up its share of the chosen one.
inline unsigned Egress::choose_rail(Peer& peer, RailMask rails, std::size_t size) {
  rails &= peer.rails.usable();
  if (rails == 0) [[unlikely]]
    return kMaxRails;
  const unsigned rail = peer.rails.pick_quickly(rails, static_cast<std::uint32_t>(size));
  assert(rail < kMaxRails);
  if (!has_share(peer, rail)) [[unlikely]]
    return kMaxRails;
  return rail;
}

// Starts a message as one write, for the entry whose grant has just been spent. The write is
// counted as posted beforehand, so that little has to be kept across the call of the provider.
template <Transport T>
Send& Egress::write_whole(T& transport, Sender& sender, const Buffer& buffer,
                          const BoundRings::Slot& to, std::uint32_t immediate, unsigned rail) {
  Peer& peer = sender.peer;
  Send& send = sender.start<true>(buffer, 1);
  send.poller.record(pools_.passes);
  send.entry = sender.grants.first_unseen_entry() - 1;
  send.rails = to.rails;
  wire::widen(to.keys, send.keys);
  Stripe& stripe = sender.make_stripe(send, buffer.bytes, *buffer.memory, rail);
  stripe.target = to.address;
  stripe.immediate = immediate;
  sender.on_posted(stripe, rail);
  sender.counters.count_transfer(rail, buffer.bytes.size());
  peer.schedule_rail_check();
  const Posted posted = transport.write({.rail = rail,
                                         .destination = *peer.paths[rail].ingress,
                                         .bytes = buffer.bytes,
                                         .memory = *buffer.memory,
                                         .immediate = immediate,
                                         .operation = stripe},
                                        stripe.target, send.keys[rail]);
  if (!posted.accepted) [[unlikely]]
    queue_refused(stripe, posted.fault);
  return send;
}

template <Transport T>
Send* Egress::start_put(T& transport, Sender& origin, const Buffer& buffer,
                        std::uint8_t action_code) {
  GrantRecord* grant = origin.grants.oldest_with(buffer.tag);
  assert(protocol_ == Protocol::write && origin.has_room() && grant);
  return WriteProtocol::start_writes(transport, *this, origin, buffer, *grant, action_code);
}

template <Transport T>
void Egress::retry(T& transport) {
  for (Peer& peer : pools_.blocked) post_waiting(transport, peer);
  eager_.retry(transport);
}

inline void Egress::on_completion(Stripe& stripe, Fault fault) {
  if (!stripe.send || fault) [[unlikely]]
    return on_failed_or_abandoned(stripe, fault);
  Sender& sender = *stripe.sender;
  sender.finish_stripe(stripe);
  if (sender.recovering()) [[unlikely]]
    sender.advance_recovery();
}

// Posts the waiting stripes of the peer's senders, in turn, until no usable rail has room. A peer
// that is paused or cannot be reached therefore costs a progress pass little, however many stripes
// wait for it.
template <Transport T>
void Egress::post_waiting(T& transport, Peer& peer) {
  RailMask full_rails = 0;
  for (unsigned rail = 0; rail < peer.rails.count(); ++rail) {
    if (!has_share(peer, rail)) full_rails |= rail_bit(rail);
  }
  for (Sender& sender : peer.blocked_senders) {
    if ((peer.rails.usable() & ~full_rails) == 0) return;
    full_rails = post_waiting(transport, sender, full_rails);
  }
  if (peer.blocked_senders.empty()) pools_.blocked.remove(peer);
}

// Posts the sender's waiting stripes in order, except on `full_rails`, and moves any that wait for
// an unusable rail. Returns the rails that are now known to have no room.
template <Transport T>
RailMask Egress::post_waiting(T& transport, Sender& sender, RailMask full_rails) {
  Peer& peer = sender.peer;
  for (Stripe& stripe : sender.waiting) {
    if (sender.failure() || !sender.may_write() || peer.rails.unreachable()) break;
    if (!has_rail(peer.rails.usable(), stripe.rail) && !sender.reroute(stripe)) break;
    const unsigned rail = stripe.rail;
    if (has_rail(full_rails, rail)) continue;
    if (!with_protocol(protocol_, [&]<class P>() { return post<P>(transport, sender, stripe); }))
      full_rails |= rail_bit(rail);
  }
  // A failed sender's stripes will never be posted, and would make their rails look stuck.
  if (sender.failure()) sender.drop_waiting();
  const bool blocked = !sender.waiting.empty();
  if (blocked && peer.retransmit_agreed && !sender.may_write()) sender.request_resumption();
  // The end of a recovery puts the sender back on the list.
  blocked && !sender.recovering() ? sender.block() : peer.blocked_senders.remove(sender);
  if (SenderTracer* tracer = sender.tracer.get(); tracer && blocked) {
    Send& first = *sender.waiting.front().send;
    tracer->stalled(sender, *first.trace_state.get(), first.sizes[0]);
  } else if (tracer) {
    tracer->resumed();
  }
  return full_rails;
}

// Hands one stripe to the provider with protocol P. True if the provider accepted it.
template <class P, Transport T>
bool Egress::post(T& transport, Sender& sender, Stripe& stripe) {
  if (!sender.peer.retransmit_agreed && stripe.ingress_epoch != sender.peer.ingress_epoch) {
    // The peer has closed its ingress since it granted the buffer, and may have freed the buffer.
    sender.fail(errors::peer_aborted());
    return false;
  }
  if (!has_share(sender.peer, stripe.rail)) return false;
  const auto size = static_cast<std::uint32_t>(stripe.source.size());
  const SendDesc out{.rail = stripe.rail,
                     .destination = *sender.peer.paths[stripe.rail].ingress,
                     .bytes = stripe.source,
                     .memory = *stripe.memory,
                     .immediate = stripe.immediate,
                     .operation = stripe};
  const Posted posted = P::post_stripe(transport, out, stripe);
  if (posted.fault) on_refusal(stripe, posted.fault);
  if (!posted.accepted) return false;
  stripe.unlist();
  sender.on_posted(stripe, stripe.rail);
  P::on_stripe_posted(sender, stripe);
  sender.counters.count_transfer(stripe.rail, size);
  if (trace::Range* range = stripe.range.get()) {
    SenderTracer::part_posted(sender, *stripe.send->trace_state.get(), stripe.rail, size,
                              P::is_eager(stripe), *range);
  }
  return true;
}

template <Transport T>
Send* EagerTx::start(T& transport, Sender& sender, const Buffer& buffer, GrantRecord* grant) {
  EagerPacket& packet = pool_.next();
  wire::Writer writer(packet.buffer);
  packet.memory = buffer.on_gpu() ? buffer.memory : nullptr;
  packet.gathered = buffer.bytes.first(packet.memory ? buffer.bytes.size() : 0);
  if (!packet.memory) writer.put_bytes(buffer.bytes);
  writer.put(wire::Eager{
      .connection = sender.peer_id,
      .nonce = sender.short_nonce(),
      .first_unseen_entry = grant ? grant->frame.entry : sender.grants.first_unseen_entry(),
      .tag = buffer.tag,
      .sequence = sender.grants.next_eager()});
  packet.size = writer.size();
  packet.peer = &sender.peer;
  if (!post(transport, packet, sender)) return nullptr;
  ++sender.peer.eager_packets;
  packet.number = sender.latest_message = ++sender.peer.messages;
  sender.counters.count_transfer(packet.rail, buffer.bytes.size());
  packet.send = &sender.start_eager(buffer, grant);
  if (RequestTrace* traced = packet.send->trace_state.get())
    SenderTracer::part_posted(sender, *traced, packet.rail, buffer.bytes.size(), true,
                              traced->packet);
  return packet.send;
}

// The rails that may carry the packet now. GPU memory may be registered on only some rails, and
// then the best of those must do.
inline RailMask EagerTx::rails_for(const EagerPacket& packet) const {
  const RailSet& rails = packet.peer->rails;
  return pool_.with_room(packet.memory && !rails.unreachable() ? rails.best_of(packet.memory->rails)
                                                               : rails.usable());
}

// Hands one eager packet to the provider. True if the provider accepted it.
template <Transport T>
[[gnu::always_inline]] inline bool EagerTx::post(T& transport, EagerPacket& packet,
                                                 Sender& sender) {
  Peer& peer = sender.peer;
  const std::uint32_t payload = packet.payload_size();
  const unsigned rail = peer.rails.pick(rails_for(packet), payload);
  peer.schedule_rail_check();
  // The packet leaves from egress, whose TCP connections bring back only acknowledgements. Closing
  // a socket with unread bytes resets it, which would discard what a finished sender had sent.
  const SendDesc out{.rail = rail,
                     .destination = *peer.paths[rail].control,
                     .bytes = packet.buffer.first(packet.size),
                     .memory = pool_.memory(),
                     .immediate = wire::PacketImmediate{payload}.pack(),
                     .operation = packet};
  const Posted posted = packet.memory
                            ? transport.send_gathered(packet.gathered, *packet.memory, out)
                            : transport.send(Role::egress, out);
  if (!posted.accepted) {
    packet.rail = rail;
    if (posted.fault) recover_from(packet, sender, posted.fault);
    return false;
  }
  packet.unlist();
  packet.reading_for = packet.memory ? &sender : nullptr;
  in_flight_.push_back(packet);
  pool_.posted(packet, rail);
  peer.rails.on_eager_posted(rail);
  return true;
}

template <Transport T>
void EagerTx::post_again(T& transport) {
  for (EagerPacket& packet : unposted_) {
    Sender& sender = sender_of(*packet.send);
    if (sender.failure()) {
      release(packet);
    } else if (sender.peer.address_acked && rails_for(packet) != 0) {
      if (!post(transport, packet, sender)) sender.peer.rails.on_eager_refused(packet.rail);
    } else if (packet.memory && sender.peer.rails.best_of(packet.memory->rails) == 0) {
      sender.peer.rails.retry_down_rails_now();
    }
  }
}

// Records that the provider no longer holds the packet, and leaves the packet on no list.
inline void EagerTx::take_back(EagerPacket& packet) {
  RailSet& rails = packet.peer->rails;
  packet.send ? rails.on_eager_ended(packet.rail) : rails.on_abandoned_returned(packet.rail);
  pool_.returned(packet);
  packet.unlist();
}

inline void EagerTx::on_completion(EagerPacket& packet, Fault fault, bool closing) {
  take_back(packet);
  Send* send = packet.send;
  if (!send) return release(packet);
  if (!fault) {
    packet.peer->rails.on_eager_delivered(packet.rail);
    sender_of(*send).on_eager_delivered();
    if (packet.awaits_ack()) [[unlikely]]
      return unanswered_.push_back(packet);
    sender_of(*send).finish_transfer(*send, packet.rail);
  } else if (closing && endpoints_.capabilities().can_retransmit) {
    return unposted_.push_back(packet);
  } else if (recover_from(packet, sender_of(*send), fault)) {
    return deferred_.push_back(packet);
  }
  release(packet);
}

inline void Egress::on_completion(EagerPacket& packet, Fault fault) {
  eager_.on_completion(packet, fault, has_rail(closing_, packet.rail));
}

}  // namespace weft::engine
