// Sends small messages in eager packets. A message in host memory is copied into its packet. One in
// GPU memory is gathered: the NIC reads it from the caller's buffer. egress_impl.h defines the
// functions that run for every packet.
#pragma once

#include <cstring>

#include "engine/p2p/sender.h"
#include "engine/peer/packet_pool.h"

namespace weft::engine {

struct EagerPacket : Operation, ListItem<> {
  static constexpr Kind kKind = Kind::eager_packet;
  EagerPacket() : Operation(kKind) {}
  std::uint32_t payload_size() const {
    return static_cast<std::uint32_t>(gathered.size() + size - sizeof(wire::Eager));
  }
  // The Eager frame of a packet that is gathered.
  wire::Eager frame() const {
    wire::Eager eager;
    std::memcpy(&eager, buffer.data(), sizeof eager);
    return eager;
  }
  bool awaits_ack() const { return memory && frame().wants_ack != 0; }

  std::span<std::byte> buffer;
  // The bytes of `buffer` in use: the payload, unless that is gathered, and then an Eager frame.
  std::size_t size = 0;
  // The payload of a packet that is gathered, and its registration, which is otherwise null.
  std::span<const std::byte> gathered;
  const Memory* memory = nullptr;
  // The sender whose memory the provider may be reading. Null if the packet is not gathered, or if
  // its rail has gone out of service, so that there is no endpoint left to close.
  const Sender* reading_for = nullptr;
  // True if a NIC that has failed to close its endpoint may still send `buffer` after another
  // message's payload. The packet is then never used again.
  bool spoilt = false;
  Peer* peer = nullptr;
  unsigned rail = 0;
  // The request that completes with this packet. Null once the packet has been abandoned.
  Send* send = nullptr;
  std::uint64_t number = 0;  // The value of Peer::messages when the packet was first posted.
};

class EagerTx {
 public:
  explicit EagerTx(Endpoints& endpoints)
      : endpoints_(endpoints), gathers_(endpoints.capabilities().gathers), pool_(endpoints) {}

  // True if a packet is free for a usable rail, and can carry the message. A paused peer never
  // completes its packets, so one peer may have only half of them.
  bool can_take(const Peer& peer, const Buffer& buffer) const {
    const RailMask rails = !buffer.on_gpu() ? kAnyRail : gathers_ ? buffer.memory->rails : 0;
    return peer.eager_packets < kPackets / 2 && !pool_.empty() &&
           pool_.with_room(peer.rails.usable() & rails) != 0;
  }

  // Posts the message in a packet. If `grant` is given, the packet spends it, in place of a write.
  // Null if the provider did not accept the packet.
  template <Transport T>
  Send* start(T& transport, Sender& sender, const Buffer& buffer, GrantRecord* grant);
  bool has_unposted() const { return !unposted_.empty(); }
  // Posts the packets that are to be sent again.
  template <Transport T>
  void retry(T& transport) {
    if (!unposted_.empty()) post_again(transport);
  }
  // Finishes the packet's send, or after a fault queues the packet again or fails the connection.
  // `closing` says that we are closing egress, so that a fault does not count against the rail.
  void on_completion(EagerPacket& packet, Fault fault, bool closing);

  // Finishes the send of a packet that has asked for an EagerAck.
  void on_ack(Sender& sender, std::uint32_t sequence);

  // Queues again the packets whose EagerAck has not come, because a sick NIC may have lost it.
  void repeat_unanswered() { unposted_.take_all(unanswered_); }

  bool in_use() const;  // True if any packet is in use.
  // True if an unfinished send of this sender is gathered from `memory`, or from any memory if that
  // is null.
  bool needs(const Sender& sender, const Memory* memory) const;
  // The rails in service on which the provider may be reading that memory for the sender.
  RailMask rails_reading(const Sender& sender, const Memory* memory) const;

  // Queues again the peer's packets that had a fault, and a copy of each that is in flight on an
  // unusable rail. That needs no barrier, because a receiver drops a payload that it has had
  // before.
  void reroute(Peer& peer);
  // Counts the sender's packets as sent if they are in flight on one of `rails`, or not posted.
  void assume_delivered(Sender& sender, RailMask rails);
  // Detaches a closing sender's requests from their packets. A packet in flight is freed when it
  // completes, and any other is freed at once.
  void disown(const Sender& sender);

  // Unless the transport can retransmit, fails the senders whose packets closing egress will lose.
  void before_close();
  // Queues again, or frees, the packets that closing egress on these rails has left without a
  // completion.
  void after_close(RailMask rails, const Unclosed& left);

 private:
  static constexpr unsigned kPackets = 128;

  template <Transport T>
  bool post(T& transport, EagerPacket& packet, Sender& sender);
  template <Transport T>
  [[gnu::noinline]] void post_again(T& transport);
  [[gnu::cold]] bool recover_from(const EagerPacket& packet, Sender& sender, Fault fault);
  void stop_waiting(RailMask rails, auto matches, auto on_send);
  RailMask rails_for(const EagerPacket& packet) const;
  static void ask_for_ack(EagerPacket& packet);
  static Send& abandon(EagerPacket& packet);
  void take_back(EagerPacket& packet);
  void release(EagerPacket& packet) {
    --packet.peer->eager_packets;
    packet.spoilt ? packet.unlist() : pool_.release(packet);
  }

  const Endpoints& endpoints_;
  const bool gathers_;
  PacketPool<EagerPacket, kPackets, kMaxPacket> pool_;
  List<EagerPacket> in_flight_;
  // Packets that had a fault. They wait here until the rail monitor's next round.
  List<EagerPacket> deferred_;
  List<EagerPacket> unanswered_;  // Packets that have completed, and wait for their EagerAck.
  List<EagerPacket> unposted_;    // Packets that the next progress pass should send again.
};

}  // namespace weft::engine
