// The receiver's eager payloads: their order, and the credit that bounds them.
#pragma once

#include <algorithm>

#include "engine/p2p/request.h"
#include "engine/peer/rx_pool.h"

namespace weft::engine {

// A credit is an envelope that a sender may fill and leave waiting. A worker has a fixed number.
struct EagerCredits {
  Inbox& inbox;
  unsigned free = inbox.holdable();
};

class EagerQueue {
 public:
  explicit EagerQueue(EagerCredits& credits) : credits_(credits) {}
  EagerQueue(const EagerQueue&) = delete;
  ~EagerQueue() {
    for (Envelope& envelope : early_) credits_.inbox.recycle(envelope);
    for (Envelope& envelope : waiting_) credits_.inbox.recycle(envelope);
    for (Envelope& envelope : leaving_) credits_.inbox.recycle(envelope);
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
  [[nodiscard]] bool add(Envelope& envelope) {
    const std::uint32_t sequence = envelope.eager.sequence;
    const auto same = [&](const Envelope& other) { return other.eager.sequence == sequence; };
    if (precedes(sequence, next_) || early_.find(same)) return true;
    if (!precedes(sequence, limit_)) return false;
    early_.insert(envelope,
                  [&](const Envelope& other) { return precedes(sequence, other.eager.sequence); });
    return true;
  }

  // The next payload in sending order, if it has come. It waits until it is consumed.
  Envelope* admit() {
    if (early_.empty() || early_.front().eager.sequence != next_) return nullptr;
    ++next_;
    Envelope& envelope = early_.pop_front();
    waiting_.push_back(envelope);
    return &envelope;
  }

  Envelope* oldest_waiting(std::int32_t tag) const {
    return waiting_.find([tag](const Envelope& held) { return held.eager.tag == tag; });
  }

  // For a payload that has its receive, but that a NIC has yet to read.
  void set_aside(Envelope& envelope) {
    envelope.unlist();
    leaving_.push_back(envelope);
  }

  void consume(Envelope& envelope) {
    credits_.inbox.recycle(envelope);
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
  List<Envelope> early_;
  List<Envelope> waiting_;
  List<Envelope> leaving_;
  unsigned lent_ = 0;
  std::uint32_t next_ = kFirstEager;
  std::uint32_t limit_ = kFirstEager;
};

}  // namespace weft::engine
