// The buffers that packets arrive in.
#pragma once

#include <algorithm>
#include <vector>

#include "common/list.h"
#include "engine/transport.h"
#include "engine/wire/frames.h"

namespace weft::engine {

struct Envelope : Operation, ListItem<> {
  Envelope() : Operation(Kind::packet_in) {}
  std::span<std::byte> buffer;
  unsigned rail = 0;

  // While an eager payload waits here for its receive.
  wire::Eager eager{};
  std::span<const std::byte> payload;  // At the start of `buffer`.
};

class Inbox {
 public:
  explicit Inbox(Endpoints& endpoints)
      : depth_(std::min(kDepth, endpoints.capabilities().receive_depth)),
        envelopes_(std::size_t{depth_} * endpoints.capabilities().rails),
        memory_(endpoints.allocate(envelopes_.size() * kMaxPacket)),
        may_fail_(endpoints.capabilities().fails_over() ? endpoints.capabilities().rails - 1 : 0) {
    for (std::size_t i = 0; i < envelopes_.size(); ++i) {
      envelopes_[i].buffer = memory_.bytes.subspan(i * kMaxPacket, kMaxPacket);
      envelopes_[i].rail = static_cast<unsigned>(i / depth_);
      spent_.push_back(envelopes_[i]);
    }
  }

  // How many envelopes may be held back. Even if all are on one rail, control packets get through.
  unsigned holdable() const { return depth_ - (depth_ + 3) / 4; }

  const Memory& memory() const { return memory_; }

  void recycle(Envelope& envelope) {
    envelope.unlist();
    spent_.push_back(envelope);
  }

  // A failed NIC may hand back each receive as soon as it is posted.
  void recycle_after_fault(Envelope& envelope) {
    (may_fail_ > 0 ? resting_ : spent_).push_back(envelope);
  }
  void wake_resting() {
    refusing_ = 0;
    spent_.take_all(resting_);
  }

  // Gives a fault only if no rail is left to fail over to.
  template <Transport Port>
  Fault repost(Port& port) {
    for (Envelope& envelope : spent_) {
      if (!has_rail(refusing_, envelope.rail)) {
        const Posted posted = port.receive(envelope.rail, envelope.buffer, memory_, envelope);
        if (posted.accepted) envelope.unlist();
        if (!posted.fault) continue;
        if (std::popcount(refusing_) == static_cast<int>(may_fail_)) return posted.fault;
        refusing_ |= rail_bit(envelope.rail);
      }
      envelope.unlist();
      resting_.push_back(envelope);
    }
    return {};
  }

 private:
  static constexpr unsigned kDepth = 256;

  unsigned depth_;
  std::vector<Envelope> envelopes_;
  const Memory& memory_;
  const unsigned may_fail_;  // Rails.
  RailMask refusing_ = 0;
  List<Envelope> spent_;
  List<Envelope> resting_;
};

}  // namespace weft::engine
