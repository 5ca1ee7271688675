// The buffers that packets arrive in.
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

  // While an eager payload waits here for its receive.
  wire::Eager eager{};
  std::span<const std::byte> payload;  // At the start of `buffer`.
};

class RxPool {
 public:
  explicit RxPool(Endpoints& endpoints)
      : depth_(std::min(kDepth, endpoints.capabilities().receive_depth)),
        buffers_(std::size_t{depth_} * endpoints.capabilities().rails),
        memory_(endpoints.allocate(buffers_.size() * kMaxPacket)),
        may_fail_(endpoints.capabilities().fails_over() ? endpoints.capabilities().rails - 1 : 0) {
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      buffers_[i].buffer = memory_.bytes.subspan(i * kMaxPacket, kMaxPacket);
      buffers_[i].rail = static_cast<unsigned>(i / depth_);
      unposted_.push_back(buffers_[i]);
    }
  }

  // How many envelopes may be held back. Even if all are on one rail, control packets get through.
  unsigned holdable() const { return depth_ - (depth_ + 3) / 4; }

  const Memory& memory() const { return memory_; }

  void recycle(RxBuffer& rx) {
    rx.unlist();
    unposted_.push_back(rx);
  }

  // A failed NIC may hand back each receive as soon as it is posted.
  void recycle_after_fault(RxBuffer& rx) {
    (may_fail_ > 0 ? deferred_ : unposted_).push_back(rx);
  }
  void retry_deferred() {
    refusing_ = 0;
    unposted_.take_all(deferred_);
  }

  // Gives a fault only if no rail is left to fail over to.
  template <Transport T>
  Fault repost(T& transport) {
    for (RxBuffer& rx : unposted_) {
      if (!has_rail(refusing_, rx.rail)) {
        const Posted posted = transport.receive(rx.rail, rx.buffer, memory_, rx);
        if (posted.accepted) rx.unlist();
        if (!posted.fault) continue;
        if (std::popcount(refusing_) == static_cast<int>(may_fail_)) return posted.fault;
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
  const unsigned may_fail_;  // Rails.
  RailMask refusing_ = 0;
  List<RxBuffer> unposted_;
  List<RxBuffer> deferred_;
};

}  // namespace weft::engine
