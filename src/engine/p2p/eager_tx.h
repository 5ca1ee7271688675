// Sends small messages in eager packets. A packet holds a copy of its message, so the provider
// never holds the caller's memory for it. egress_impl.h defines the functions that run for every
// packet.
#pragma once

#include "engine/p2p/sender.h"
#include "engine/peer/packet_pool.h"

namespace weft::engine {

struct EagerPacket : Operation, ListItem<> {
  static constexpr Kind kKind = Kind::eager_packet;
  EagerPacket() : Operation(kKind) {}
  std::uint32_t payload_size() const {
    return static_cast<std::uint32_t>(size - sizeof(wire::Eager));
  }

  std::span<std::byte> buffer;
  std::size_t size = 0;  // The bytes of `buffer` in use: the payload, and then an Eager frame.
  Peer* peer = nullptr;
  unsigned rail = 0;
  // The request that completes with this packet. Null once the packet has been abandoned.
  Send* send = nullptr;
  std::uint64_t number = 0;  // The value of Peer::messages when the packet was first posted.
};

class EagerTx {
 public:
  explicit EagerTx(Endpoints& endpoints) : endpoints_(endpoints), pool_(endpoints) {}

  // True if a packet is free for a usable rail, and the CPU can copy the message into it. A paused
  // peer never completes its packets, so one peer may have only half of them.
  bool can_take(const Peer& peer, const Buffer& buffer) const {
    return peer.eager_packets < kPackets / 2 && !pool_.empty() &&
           pool_.with_room(peer.rails.usable()) != 0 && !buffer.on_gpu();
  }

  // Copies the message into a packet and posts it. If `grant` is given, the packet spends it, in
  // place of a write. Null if the provider did not accept the packet.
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
  void after_close(RailMask rails);

 private:
  static constexpr unsigned kPackets = 128;

  template <Transport T>
  bool post(T& transport, EagerPacket& packet, Sender& sender);
  template <Transport T>
  [[gnu::noinline]] void post_again(T& transport);
  [[gnu::cold]] bool recover_from(const EagerPacket& packet, Sender& sender, Fault fault);
  void stop_waiting(const Sender& sender, RailMask rails, auto on_send);
  static Send& abandon(EagerPacket& packet);
  void take_back(EagerPacket& packet);
  void release(EagerPacket& packet) {
    --packet.peer->eager_packets;
    pool_.release(packet);
  }

  const Endpoints& endpoints_;
  PacketPool<EagerPacket, kPackets, kMaxPacket> pool_;
  List<EagerPacket> in_flight_;
  // Packets that had a fault. They wait here until the rail monitor's next round.
  List<EagerPacket> deferred_;
  List<EagerPacket> unposted_;  // Packets that the next progress pass should send again.
};

}  // namespace weft::engine
