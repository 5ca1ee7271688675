// A fixed number of packets to send, with their buffers in registered memory.
#pragma once

#include <algorithm>
#include <array>
#include <cassert>

#include "common/list.h"
#include "engine/transport.h"

namespace weft::engine {

// A dead rail may never complete what was posted on it. So, if the transport can fail over, each
// rail may hold only an equal share of the packets.
template <class Packet, unsigned kCount, std::size_t kSize>
class PacketPool {
 public:
  explicit PacketPool(Endpoints& endpoints)
      : memory_(endpoints.allocate(kCount * kSize)),
        share_(endpoints.capabilities().can_retransmit ? kCount / endpoints.capabilities().rails
                                                       : kCount) {
    for (unsigned i = 0; i < kCount; ++i) {
      packets_[i].buffer = memory_.bytes.subspan(i * kSize, kSize);
      free_.push_back(packets_[i]);
    }
  }

  const Memory& memory() const { return memory_; }
  // Gives those of `rails` that have fewer packets posted than their share of the pool.
  RailMask with_room(RailMask rails) const { return rails & ~full_; }

  bool empty() const { return free_.empty(); }
  // True once a quarter of the packets are posted.
  bool running_low() const { return posted_ >= kCount / 4; }
  // Gives a free packet, which counts as free until the caller unlists it.
  Packet& next() { return free_.front(); }
  void release(Packet& packet) {
    packet.unlist();
    free_.push_front(packet);
  }

  // Takes a free packet, which must exist, and copies the bytes and the peer into it.
  Packet& copy_of(const Packet& original) {
    Packet& copy = free_.pop_front();
    std::ranges::copy(original.buffer.first(original.size), copy.buffer.begin());
    copy.size = original.size;
    copy.peer = original.peer;
    return copy;
  }

  // posted() and returned() keep the counts of posted packets. Call posted() when the provider
  // accepts a packet, and returned() when it gives the packet back.
  void posted(Packet& packet, unsigned rail) {
    packet.rail = rail;
    ++posted_;
    if (++on_rail_[rail] == share_) full_ |= rail_bit(rail);
  }
  void returned(const Packet& packet) {
    assert(posted_ > 0 && on_rail_[packet.rail] > 0);
    --posted_;
    if (on_rail_[packet.rail]-- == share_) full_ &= ~rail_bit(packet.rail);
  }

 private:
  const Memory& memory_;
  // How many packets one rail may hold.
  const unsigned share_;
  unsigned posted_ = 0;
  // The rails that hold their whole share.
  RailMask full_ = 0;
  std::array<unsigned, kMaxRails> on_rail_{};
  std::array<Packet, kCount> packets_;
  List<Packet> free_;
};

}  // namespace weft::engine
