// Assigns a receiver's ingress operations to rails, and moves them when a rail fails.
#include "engine/p2p/ingress_queue.h"

namespace weft::engine {

void IngressOps::find_stuck_rails() {
  for (unsigned rail = 0; rail < kMaxRails; ++rail) {
    if (on_rail[rail] == 0 || ++quiet_rounds[rail] <= RailSet::kRoundsPerTimeout) continue;
    quiet_rounds[rail] = 0;
    failed |= rail_bit(rail);
  }
}

IngressQueue::IngressQueue(IngressOps& shared, Connection& connection)
    : shared_(shared),
      connection_(connection),
      records_(shared.records, kMaxEntries + kMaxReceives * connection.peer.rails.count()) {}

IngressOp& IngressQueue::add(IngressOp::Purpose purpose, unsigned rail, std::span<std::byte> bytes,
                             const Memory* memory) {
  IngressOp& op = records_.take();
  op.purpose = purpose;
  op.connection = &connection_;
  op.bytes = bytes;
  op.memory = memory;
  waiting_.push_back(op);
  assign(op, rail);
  if (memory && !has_rail(memory->rails, rail)) change_rail(op);
  ++shared_.open;
  shared_.due.ensure_listed(*this);
  return op;
}

void IngressQueue::assign(IngressOp& op, unsigned rail) {
  op.rail = rail;
  if (op.purpose == IngressOp::Purpose::flush) ++flushes_[rail];
  if (connection_.peer.retransmit_agreed) ++shared_.on_rail[rail];
}

void IngressQueue::unassign(const IngressOp& op) {
  assert(op.purpose != IngressOp::Purpose::flush || flushes_[op.rail] > 0);
  if (op.purpose == IngressOp::Purpose::flush) --flushes_[op.rail];
  assert(!connection_.peer.retransmit_agreed || shared_.on_rail[op.rail] > 0);
  if (connection_.peer.retransmit_agreed) --shared_.on_rail[op.rail];
}

// Moves a loopback operation to another rail that has its memory registered, if there is one.
void IngressQueue::change_rail(IngressOp& op) {
  const Peer& peer = connection_.peer;
  const RailMask others = op.memory->rails & peer.rails.open() & ~rail_bit(op.rail);
  if (others == 0) return;
  unassign(op);
  // The first move goes to the best rail, and later ones try every rail in turn. The peer's rail
  // state is a poor guide to our own NICs: it may be out of date, or reflect a failure at the peer.
  const RailMask best = op.faults <= 1 ? peer.rails.best_of(others) : 0;
  assign(op, next_rail(best != 0 ? best : others, op.rail));
}

bool IngressQueue::try_again(IngressOp& op) {
  shared_.failed |= rail_bit(op.rail);
  return op.faults < kMostFaults;
}

void IngressQueue::requeue() {
  waiting_.take_all(posted_);
  for (IngressOp& op : waiting_) {
    if (!has_rail(shared_.failed, op.rail)) continue;
    if (++op.faults > kMostFaults)
      connection_.fail(errors::gpu_unreachable(op.rail, op.bytes.size(), {}));
    change_rail(op);
  }
  if (!waiting_.empty()) shared_.due.ensure_listed(*this);
}

void IngressQueue::finish(IngressOp& op) {
  unassign(op);
  shared_.quiet_rounds[op.rail] = 0;
  assert(shared_.open > 0);
  --shared_.open;
  records_.give_back(op);
}

void IngressQueue::clear() {
  for (IngressOp& op : waiting_) finish(op);
  for (IngressOp& op : posted_) finish(op);
}

bool IngressQueue::involves(const Memory* memory) const {
  const auto uses_it = [&](const IngressOp& op) { return !memory || op.memory == memory; };
  return waiting_.find(uses_it) || posted_.find(uses_it);
}

unsigned IngressQueue::flushing() const {
  unsigned rails = 0;
  for (unsigned rail = 0; rail < kMaxRails; ++rail) rails |= unsigned{flushes_[rail] > 0} << rail;
  return rails;
}

void IngressQueue::on_refusal(IngressOp& op, Fault fault, bool is_retryable) {
  if (op.purpose == IngressOp::Purpose::tagged_receive) {
    connection_.fail(errors::device_failed("a tagged receive could not be posted", fault));
  } else if (is_retryable && connection_.peer.retransmit_agreed && ++op.faults < kMostFaults) {
    change_rail(op);
  } else {
    connection_.fail(errors::gpu_unreachable(op.rail, op.bytes.size(), fault));
  }
}

}  // namespace weft::engine
