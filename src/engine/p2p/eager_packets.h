// Copies of small messages, so that the provider never holds the caller's memory for them.
#pragma once

#include "engine/p2p/errors.h"
#include "engine/p2p/sending.h"
#include "engine/p2p/striping.h"
#include "engine/peer/packet_pool.h"

namespace weft::engine {

struct EagerPacket : Operation, ListItem<> {
  EagerPacket() : Operation(Kind::eager) {}
  std::span<std::byte> buffer;
  std::size_t size = 0;
  Link* link = nullptr;
  unsigned rail = 0;
  Send* send = nullptr;      // Null once nobody waits for it.
  std::uint64_t number = 0;  // Among its link's messages.
};

template <Transport Port>
class EagerPackets {
 public:
  explicit EagerPackets(Port& port) : port_(port), pool_(port) {}

  bool has_room(const Link& link) const {
    return !pool_.empty() && pool_.with_room(link.health.usable) != 0;
  }

  // With a grant, the packet takes the place of a write.
  Send* start(Sender& sender, const Buffer& buffer, Grant* grant) {
    EagerPacket& packet = pool_.next();
    wire::Writer writer(packet.buffer);
    writer.put_bytes(buffer.bytes);
    writer.put(wire::Eager{.connection = sender.peer_id,
                           .nonce = sender.short_nonce(),
                           .floor = grant ? grant->frame.entry : sender.grants.floor(),
                           .tag = buffer.tag,
                           .sequence = sender.grants.next_eager()});
    packet.size = writer.size();
    packet.link = &sender.link;
    if (!post(packet, sender)) return nullptr;
    packet.number = sender.latest_message = ++sender.link.messages;
    sender.counters.count_transfer(packet.rail, buffer.bytes.size());
    packet.send = &sender.start_eager(buffer, grant);
    if (RequestNotes* notes = packet.send->notes.get()) {
      SenderTimeline::part_posted(sender, *notes, packet.rail, buffer.bytes.size(), true,
                                  notes->packet);
    }
    return packet.send;
  }

  // With `closing`, a fault is our own doing.
  void on_completion(EagerPacket& packet, Fault fault, bool closing) {
    take_back(packet);
    Send* send = packet.send;
    if (!send) return pool_.release(packet);
    if (!fault) {
      Link& link = *packet.link;
      link.note_success(packet.rail);
      if (link.routes[packet.rail].queued_bytes == 0)
        link.health.delivered |= rail_bit(packet.rail);
      sender_of(*send).finish_transfer(*send, packet.rail);
    } else if (closing && port_.capabilities().recovers) {
      return unposted_.push_back(packet);
    } else if (recover_from(packet, sender_of(*send), fault)) {
      return resting_.push_back(packet);
    }
    pool_.release(packet);
  }

  // The receiver drops a payload that it has had, so a repeat needs no fence.
  void rescue(Link& link) {
    for (EagerPacket& packet : resting_) {
      if (packet.link != &link) continue;
      link.count(&stats::Traffic::retries, packet.rail);
      packet.unlist();
      unposted_.push_back(packet);
    }
    for (EagerPacket& stuck : in_flight_) {
      if (stuck.link != &link || !stuck.send || has_rail(link.health.usable, stuck.rail) ||
          pool_.empty()) {
        continue;
      }
      link.count(&stats::Traffic::retries, stuck.rail);
      EagerPacket& copy = pool_.copy_of(stuck);
      copy.send = &abandon(stuck);
      unposted_.push_back(copy);
    }
  }
  void retry() {
    if (!unposted_.empty()) post_again();
  }

  // Stops waiting for this sender's packets on these rails, and for those on none.
  void disown(const Sender& sender, RailMask rails, auto on_send) {
    const auto its = [&](const EagerPacket& packet) {
      return packet.send && packet.send->connection == &sender;
    };
    for (EagerPacket& packet : in_flight_) {
      if (its(packet) && has_rail(rails, packet.rail)) on_send(abandon(packet));
    }
    for (List<EagerPacket>* list : {&unposted_, &resting_}) {
      for (EagerPacket& packet : *list) {
        if (!its(packet)) continue;
        on_send(*packet.send);
        pool_.release(packet);
      }
    }
  }

  const List<EagerPacket>& in_flight() const { return in_flight_; }
  // For the packets that closing egress has left without a completion.
  void after_close() {
    for (EagerPacket& packet : in_flight_) {
      take_back(packet);
      if (packet.send && port_.capabilities().recovers) {
        unposted_.push_back(packet);
      } else {
        pool_.release(packet);
      }
    }
  }

 private:
  static constexpr unsigned kPackets = 128;

  static std::uint32_t payload_of(const EagerPacket& packet) {
    return static_cast<std::uint32_t>(packet.size - sizeof(wire::Eager));
  }

  [[gnu::always_inline]] bool post(EagerPacket& packet, Sender& sender) {
    Link& link = sender.link;
    const std::uint32_t payload = payload_of(packet);
    const unsigned rail = pick_rail(link, pool_.with_room(link.health.usable), payload);
    link.note_work();
    // From egress, whose TCP connections bring back only acknowledgements. Closing one with unread
    // bytes resets it, which would discard what a finished sender had sent.
    const Posted posted =
        port_.send(Role::egress, {.rail = rail,
                                  .peer = *link.routes[rail].control,
                                  .bytes = packet.buffer.first(packet.size),
                                  .memory = pool_.memory(),
                                  .immediate = wire::PacketImmediate{payload}.pack(),
                                  .operation = packet});
    if (!posted.accepted) {
      packet.rail = rail;
      if (posted.fault) recover_from(packet, sender, posted.fault);
      return false;
    }
    packet.unlist();
    in_flight_.push_back(packet);
    pool_.posted(packet, rail);
    ++link.routes[rail].transfers;
    return true;
  }

  [[gnu::noinline]] void post_again() {
    for (EagerPacket& packet : unposted_) {
      Sender& sender = sender_of(*packet.send);
      if (sender.failure()) {
        pool_.release(packet);
      } else if (sender.link.knows_us && pool_.with_room(sender.link.health.usable) != 0) {
        post(packet, sender);
      }
    }
  }

  // On a single rail, packets that have completed may have been lost along with this one.
  [[gnu::cold, gnu::noinline]] bool recover_from(const EagerPacket& packet, Sender& sender,
                                                 Fault fault) {
    const bool recoverable = port_.capabilities().fails_over() && port_.is_retryable(fault);
    if (recoverable) {
      sender.link.note_setback(packet.rail, fault);
    } else {
      sender.fail(errors::transfer_failed(packet.rail, payload_of(packet), fault));
    }
    return recoverable;
  }

  Send& abandon(EagerPacket& packet) {
    Route& route = packet.link->routes[packet.rail];
    --route.transfers;
    ++route.abandoned;
    return *std::exchange(packet.send, nullptr);
  }

  void take_back(EagerPacket& packet) {
    Route& route = packet.link->routes[packet.rail];
    --(packet.send ? route.transfers : route.abandoned);
    pool_.returned(packet);
    packet.unlist();
  }

  Port& port_;
  PacketPool<EagerPacket, kPackets, kMaxPacket> pool_;
  List<EagerPacket> in_flight_;
  List<EagerPacket> resting_;   // After a fault, until the rail watch's next round.
  List<EagerPacket> unposted_;  // Repeats.
};

}  // namespace weft::engine
