// The receiving side of eager sends: it puts a connection's payloads in order, keeps them until
// their receives are posted, and lends the credit that bounds their number.
#pragma once

#include <algorithm>

#include "engine/p2p/request.h"
#include "engine/peer/rx_pool.h"

namespace weft::engine {

// A worker's eager credits. Each credit stands for one RxBuffer that a sender may fill, and that
// then stays out of use until the payload's receive is posted.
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
  // How many credits the connection holds, whether unspent or in payloads that are still here.
  unsigned lent() const { return lent_; }

  bool has_most_credit() const { return lent_ == kMostCredits; }

  // Tops up the connection's credit. Its share shrinks as the worker's free credits run out, so
  // that many connections get some.
  void lend() {
    const unsigned share =
        std::min(kMostCredits, (credits_.free + kMostCredits - 1) / kMostCredits);
    if (lent_ >= share) return;
    const unsigned more = share - lent_;
    credits_.free -= more;
    lent_ += more;
    limit_ += more;
  }

  // Keeps the buffer, unless its payload is a duplicate. False if the sender had no credit for the
  // payload.
  [[nodiscard]] bool add(RxBuffer& rx) {
    const std::uint32_t sequence = rx.eager.sequence;
    const auto same = [&](const RxBuffer& other) { return other.eager.sequence == sequence; };
    if (precedes(sequence, next_) || out_of_order_.find(same)) return true;
    if (!precedes(sequence, limit_)) return false;
    out_of_order_.insert(
        rx, [&](const RxBuffer& other) { return precedes(sequence, other.eager.sequence); });
    return true;
  }

  // Gives the next payload in sending order, or null if that has not come. The payload then counts
  // as waiting until consume() is called.
  RxBuffer* admit() {
    if (out_of_order_.empty() || out_of_order_.front().eager.sequence != next_) return nullptr;
    ++next_;
    RxBuffer& rx = out_of_order_.pop_front();
    waiting_.push_back(rx);
    return &rx;
  }

  bool any_waiting() const { return !waiting_.empty(); }
  // Gives the payload that a new entry takes, if that has come.
  RxBuffer* oldest_waiting(std::int32_t tag, std::uint32_t entry) const {
    return waiting_.find([&](const RxBuffer& held) {
      return held.eager.tag == tag && !precedes(entry, held.eager.first_unseen_entry);
    });
  }

  // Keeps the buffer of a payload that has found its entry, while a NIC copies it to the GPU.
  void keep_for_gpu_copy(RxBuffer& rx) {
    rx.unlist();
    copying_.push_back(rx);
  }

  // Frees a payload's buffer, and returns its credit to the worker.
  void consume(RxBuffer& rx) {
    credits_.rx_pool.recycle(rx);
    repay();
  }
  // Returns one of the connection's credits to the worker, once the message that spent it is gone.
  void repay() {
    if (lent_ == 0) return;
    --lent_;
    ++credits_.free;
  }

 private:
  // The most credits for one connection, which is as many messages as NCCL keeps in flight.
  static constexpr unsigned kMostCredits = 8;

  EagerCredits& credits_;
  // Payloads that have overtaken an earlier one, sorted by sequence number.
  List<RxBuffer> out_of_order_;
  // Payloads that are in order and have no entry yet.
  List<RxBuffer> waiting_;
  // Payloads that a NIC is copying to a GPU.
  List<RxBuffer> copying_;
  unsigned lent_ = 0;
  // The sequence number that admit() needs next.
  std::uint32_t next_ = kFirstEager;
  std::uint32_t limit_ = kFirstEager;
};

}  // namespace weft::engine
