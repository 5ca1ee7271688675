// A fixed number of packets in registered memory.
#pragma once

#include <algorithm>
#include <array>
#include <cassert>

#include "common/list.h"
#include "engine/transport.h"

namespace weft::engine {

// A dead rail may never give back what was posted on it, so each rail may hold only its share.
template <class Packet, unsigned kCount, std::size_t kSize>
class PacketPool {
 public:
  explicit PacketPool(Endpoints& endpoints)
      : memory_(endpoints.allocate(kCount * kSize)),
        share_(endpoints.capabilities().recovers ? kCount / endpoints.capabilities().rails
                                                 : kCount) {
    for (unsigned i = 0; i < kCount; ++i) {
      packets_[i].buffer = memory_.bytes.subspan(i * kSize, kSize);
      free_.push_back(packets_[i]);
    }
  }

  const Memory& memory() const { return memory_; }
  RailMask with_room(RailMask rails) const { return rails & ~full_; }

  bool empty() const { return free_.empty(); }
  bool running_low() const { return posted_ >= kCount / 4; }
  Packet& next() { return free_.front(); }  // It stays free until it is unlisted.
  void release(Packet& packet) {
    packet.unlist();
    free_.push_front(packet);
  }

  Packet& copy_of(const Packet& original) {
    Packet& copy = free_.pop_front();
    std::ranges::copy(original.buffer.first(original.size), copy.buffer.begin());
    copy.size = original.size;
    copy.peer = original.peer;
    return copy;
  }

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
  const unsigned share_;
  unsigned posted_ = 0;
  RailMask full_ = 0;
  std::array<unsigned, kMaxRails> on_rail_{};
  std::array<Packet, kCount> packets_;
  List<Packet> free_;
};

}  // namespace weft::engine
