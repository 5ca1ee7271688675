// Queues the frames that a worker has for its peers, packs them into control packets, and posts
// those. Only ControlQueue changes a peer's queued frames and packets. control_queue_impl.h defines
// the functions that run for every packet.
#pragma once

#include <list>

#include "common/list.h"
#include "engine/peer/packet_pool.h"
#include "engine/wire/frames.h"

namespace weft::engine {

struct Peer;
struct FramesDue;  // Tags a peer's list of the frame sources that have something to write.

// A connection that writes its frames only when a packet is about to leave, so that the frames are
// up to date and several share the packet. Grants and RMA frames are sent this way.
class FrameSource : public ListItem<FramesDue> {
 public:
  // Appends frames to the packet. True if none is left to write; false asks for another packet.
  virtual bool write_frames(wire::Writer& packet) = 0;

 protected:
  ~FrameSource() = default;
};

struct ControlPacket : Operation, ListItem<> {
  static constexpr Kind kKind = Kind::control_packet;
  ControlPacket() : Operation(kKind) {}
  std::span<std::byte> buffer;
  std::size_t size = 0;  // How many bytes of `buffer` hold frames.
  Peer* peer = nullptr;
  unsigned rail = 0;  // The rail that the packet was last posted on.
  // True if the packet is stuck on a bad rail and a copy has replaced it, so that its completion
  // only frees it.
  bool abandoned = false;
  // Whether the packet holds frames from PerPeer::push, and if so the ticket of the first.
  bool has_queued_frames = false;
  std::uint64_t first_ticket = 0;
  unsigned age = 0;  // For how many liveness intervals a connection has waited behind the packet.
};

class ControlQueue {
 public:
  // The part of the queue that belongs to one peer.
  class PerPeer : public ListItem<> {
   public:
    PerPeer(ControlQueue& queue, Peer& peer) : ready_(queue.ready_), peer_(peer) {}

    // Queues an encoded frame, and returns its ticket, which still_queued() and settled() take.
    // Allocates.
    std::uint64_t push(wire::QueuedFrame frame);
    // Has the next ControlQueue::flush call the source's write_frames().
    void schedule_frames(FrameSource& source) {
      sources_.ensure_listed(source);
      wake();
    }
    // Has the next ControlQueue::flush visit this peer.
    void wake() { ready_.ensure_listed(*this); }

    // True while the frame with this ticket has not been put into a packet.
    bool still_queued(std::uint64_t ticket) const { return ticket >= frames_taken_; }
    // True once the frame with this ticket, and all before it, have been sent or discarded.
    bool settled(std::uint64_t ticket) const;
    bool all_settled() const;

    bool has_frames() const { return !frames_.empty(); }
    bool has_sources() const { return !sources_.empty(); }
    bool has_packets() const { return packets_ > 0; }
    bool has_deferred_packets() const { return !deferred_.empty(); }
    // Adds one to the age of each undelivered packet, or resets it, and gives the greatest age.
    unsigned age_packets(bool counts);
    // True if no pushed frame and no packet is left. Frame sources are not counted.
    bool empty() const { return !has_frames() && !has_packets(); }
    // The rails with a packet in flight. While a packet waits for a rail to accept it, every rail
    // in `usable` counts as busy too.
    RailMask busy_rails(RailMask usable) const;

   private:
    friend ControlQueue;

    List<PerPeer>& ready_;
    Peer& peer_;
    std::list<wire::QueuedFrame> frames_;
    // How many frames have left `frames_`, which is also the ticket of the one at its front.
    std::uint64_t frames_taken_ = 0;
    List<FrameSource, FramesDue> sources_;
    List<ControlPacket> unposted_;  // Packets that the provider has yet to accept.
    List<ControlPacket> in_flight_;
    // Packets that had a fault. They wait here until the rail monitor's next round.
    List<ControlPacket> deferred_;
    unsigned packets_ = 0;    // The total length of `unposted_`, `in_flight_` and `deferred_`.
    unsigned next_rail_ = 0;  // The rail to try first, so that packets rotate over the rails.
  };

  explicit ControlQueue(Endpoints& endpoints)
      : resends_(endpoints.capabilities().can_retransmit), pool_(endpoints) {}

  bool has_work() const { return !ready_.empty(); }
  // Posts as many packets as the limits and the provider allow, to every peer or to one.
  template <Transport T>
  void flush(T& transport);
  template <Transport T>
  [[gnu::flatten, gnu::noinline]] void flush(T& transport, Peer& peer);

  void on_completion(ControlPacket& packet, Fault fault);

  // Queues again the peer's packets that had a fault, and a copy of each packet that is in flight
  // on a rail that is no longer usable.
  void reroute(Peer& peer);

  // Drops every frame and packet for the peer that the provider does not hold.
  void discard(Peer& peer);

 private:
  static constexpr std::size_t kPacketSize = 1024;
  static constexpr unsigned kPackets = 1024;
  static constexpr unsigned kPacketsPerPeer = 8;
  static_assert(sizeof(wire::ConnectRequest) + sizeof(wire::WorkerAddress) <= kPacketSize);
  static_assert(sizeof(wire::Note) + wire::Note::kLargest <= kPacketSize);

  ControlPacket* compose(Peer& peer);
  static void add_queued_frames(PerPeer& queue, wire::Writer& packet);
  template <Transport T>
  bool post(T& transport, Peer& peer, ControlPacket& packet);
  void release(ControlPacket& packet);
  [[gnu::cold]] void on_failed_or_abandoned(ControlPacket& packet, Fault fault);
  [[gnu::cold]] void on_refused_by_all_rails(ControlPacket& packet, Fault fault);

  const bool resends_;  // True if a packet that has had a fault is sent again.
  PacketPool<ControlPacket, kPackets, kPacketSize> pool_;
  List<PerPeer> ready_;  // The peers that may have something to post.
};

}  // namespace weft::engine
