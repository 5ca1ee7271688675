// Owns the buffers that packets arrive in, and keeps them posted on the control endpoints.
#pragma once

#include <algorithm>
#include <vector>

#include "common/list.h"
#include "engine/transport.h"
#include "engine/wire/frames.h"

namespace weft::engine {

struct RxBuffer : Operation, ListItem<> {
  static constexpr Kind kKind = Kind::rx_buffer;
  RxBuffer() : Operation(kKind) {}
  std::span<std::byte> buffer;
  unsigned rail = 0;

  // `eager` and `payload` are set while the buffer holds an eager payload that waits for its
  // receive.
  wire::Eager eager{};
  std::span<const std::byte> payload;  // The payload, which lies at the start of `buffer`.
};

class RxPool {
 public:
  explicit RxPool(Endpoints& endpoints)
      : depth_(std::min(kDepth, endpoints.capabilities().receive_depth)),
        buffers_(std::size_t{depth_} * endpoints.capabilities().rails),
        memory_(endpoints.allocate(buffers_.size() * kMaxPacket)),
        retries_(endpoints.capabilities().can_retransmit) {
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      buffers_[i].buffer = memory_.bytes.subspan(i * kMaxPacket, kMaxPacket);
      buffers_[i].rail = static_cast<unsigned>(i / depth_);
      unposted_.push_back(buffers_[i]);
    }
  }

  // How many buffers may be kept for waiting eager payloads. A quarter of one rail's buffers are
  // left over, so control packets get through even if all the payloads came on that rail.
  unsigned holdable() const { return depth_ - (depth_ + 3) / 4; }

  const Memory& memory() const { return memory_; }

  // Has the next repost() post the buffer again.
  void recycle(RxBuffer& rx) {
    rx.unlist();
    unposted_.push_back(rx);
  }

  // A failed NIC may fail each receive as soon as it is posted. So, with failover, a buffer that
  // had a fault waits for retry_deferred(), which the rail monitor's next round calls.
  void recycle_after_fault(RxBuffer& rx) { (retries_ ? deferred_ : unposted_).push_back(rx); }
  void retry_deferred() {
    refusing_ = 0;
    unposted_.take_all(deferred_);
  }

  bool has_unposted() const { return !unposted_.empty(); }
  // Posts the recycled buffers. Gives a fault only without failover.
  template <Transport T>
  Fault repost(T& transport) {
    for (RxBuffer& rx : unposted_) {
      if (!has_rail(refusing_, rx.rail)) {
        const Posted posted = transport.receive(rx.rail, rx.buffer, memory_, rx);
        if (posted.accepted) rx.unlist();
        if (!posted.fault) continue;
        if (!retries_) return posted.fault;
        refusing_ |= rail_bit(rx.rail);
      }
      rx.unlist();
      deferred_.push_back(rx);
    }
    return {};
  }

 private:
  static constexpr unsigned kDepth = 256;

  unsigned depth_;
  std::vector<RxBuffer> buffers_;
  const Memory& memory_;
  const bool retries_;  // True if a receive that has had a fault is posted again later.
  // The rails that have refused a receive with a fault since retry_deferred().
  RailMask refusing_ = 0;
  List<RxBuffer> unposted_;
  List<RxBuffer> deferred_;
};

}  // namespace weft::engine
