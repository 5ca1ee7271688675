// The receiver's eager payloads: their order, and the credit that bounds them.
#pragma once

#include <algorithm>

#include "engine/p2p/request.h"
#include "engine/peer/rx_pool.h"

namespace weft::engine {

// A credit is an envelope that a sender may fill and leave waiting. A worker has a fixed number.
struct EagerCredits {
  RxPool& rx_pool;
  unsigned free = rx_pool.holdable();
};

class EagerRx {
 public:
  explicit EagerRx(EagerCredits& credits) : credits_(credits) {}
  EagerRx(const EagerRx&) = delete;
  ~EagerRx() {
    for (RxBuffer& rx : out_of_order_) credits_.rx_pool.recycle(rx);
    for (RxBuffer& rx : waiting_) credits_.rx_pool.recycle(rx);
    for (RxBuffer& rx : copying_) credits_.rx_pool.recycle(rx);
    credits_.free += lent_;
  }

  // The first sequence number that the sender may not use.
  std::uint32_t limit() const { return limit_; }
  unsigned lent() const { return lent_; }

  // Shares shrink as the pool drains, so that many connections get some.
  void lend() {
    const unsigned share = std::min(kWindow, (credits_.free + kWindow - 1) / kWindow);
    if (lent_ >= share) return;
    const unsigned more = share - lent_;
    credits_.free -= more;
    lent_ += more;
    limit_ += more;
  }

  // Keeps the envelope unless it is a repeat. False if the sender had no credit for it.
  [[nodiscard]] bool add(RxBuffer& rx) {
    const std::uint32_t sequence = rx.eager.sequence;
    const auto same = [&](const RxBuffer& other) { return other.eager.sequence == sequence; };
    if (precedes(sequence, next_) || out_of_order_.find(same)) return true;
    if (!precedes(sequence, limit_)) return false;
    out_of_order_.insert(rx,
                  [&](const RxBuffer& other) { return precedes(sequence, other.eager.sequence); });
    return true;
  }

  // The next payload in sending order, if it has come. It waits until it is consumed.
  RxBuffer* admit() {
    if (out_of_order_.empty() || out_of_order_.front().eager.sequence != next_) return nullptr;
    ++next_;
    RxBuffer& rx = out_of_order_.pop_front();
    waiting_.push_back(rx);
    return &rx;
  }

  RxBuffer* oldest_waiting(std::int32_t tag) const {
    return waiting_.find([tag](const RxBuffer& held) { return held.eager.tag == tag; });
  }

  // For a payload that has its receive, but that a NIC has yet to read.
  void keep_for_gpu_copy(RxBuffer& rx) {
    rx.unlist();
    copying_.push_back(rx);
  }

  void consume(RxBuffer& rx) {
    credits_.rx_pool.recycle(rx);
    repay();
  }
  void repay() {
    if (lent_ == 0) return;
    --lent_;
    ++credits_.free;
  }

 private:
  static constexpr unsigned kWindow = 8;  // NCCL's depth.

  EagerCredits& credits_;
  List<RxBuffer> out_of_order_;
  List<RxBuffer> waiting_;
  List<RxBuffer> copying_;
  unsigned lent_ = 0;
  std::uint32_t next_ = kFirstEager;
  std::uint32_t limit_ = kFirstEager;
};

}  // namespace weft::engine
