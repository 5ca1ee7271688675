// Assigns a receiver's ingress operations to rails, and decides what becomes of them when a rail
// fails.
#include "engine/p2p/ingress_queue.h"

#include "engine/p2p/transfer_trace.h"

namespace weft::engine {
namespace {

using Purpose = IngressOp::Purpose;

// After this many of the rail monitor's rounds, a flush stops waiting for its read. The time can be
// short because flushing without the NIC is always right, and only slower.
constexpr unsigned kRoundsToFlushWithoutNic = 2;

}  // namespace

void IngressOps::free_orphan(IngressOp& op) {
  orphan_records.give_back(op);
  orphan_records.shrink();
}

void IngressOps::free_orphans(RailMask rails) {
  for (IngressOp& op : orphans) {
    if (has_rail(rails, op.rail)) free_orphan(op);
  }
}

IngressQueue::IngressQueue(IngressOps& shared, Connection& connection)
    : shared_(shared),
      connection_(connection),
      records_(shared.records, kMaxEntries + kMaxReceives * connection.peer.rails.count()) {}

IngressQueue::~IngressQueue() {
  drop_waiting();
  for (IngressOp& op : posted_) finish(op);
  for (IngressOp& op : stranded_) orphan(op);
}

IngressOp& IngressQueue::add(Purpose purpose, unsigned rail, std::span<std::byte> bytes,
                             const Memory* memory) {
  IngressOp& op = records_.take();
  op.purpose = purpose;
  op.connection = &connection_;
  op.bytes = bytes;
  op.memory = memory;
  op.rail = rail;
  waiting_.push_back(op);
  if (purpose == Purpose::flush) ++flushes_[rail];
  if (purpose == Purpose::gpu_copy && !has_rail(memory->rails, rail)) change_rail(op);
  ++shared_.open;
  shared_.due.ensure_listed(*this);
  return op;
}

// Moves a copy to the GPU to another rail that has its memory registered, if there is one. A flush
// never moves, because a read flushes only the writes of its own NIC.
void IngressQueue::change_rail(IngressOp& op) const {
  const Peer& peer = connection_.peer;
  const RailMask others = op.memory->rails & peer.rails.open() & ~rail_bit(op.rail);
  if (others == 0) return;
  // The first move goes to the best rail, and later ones try every rail in turn. The peer's rail
  // state is a poor guide to our own NICs: it may be out of date, or reflect a failure at the peer.
  const RailMask best = std::exchange(op.moved, true) ? 0 : peer.rails.best_of(others);
  op.rail = next_rail(best != 0 ? best : others, op.rail);
}

// Stops counting an operation as this connection's.
void IngressQueue::forget(IngressOp& op) {
  assert(shared_.open > 0 && (op.purpose != Purpose::flush || flushes_[op.rail] > 0));
  if (op.purpose == Purpose::flush) --flushes_[op.rail];
  --shared_.open;
  ++finished_;
}

void IngressQueue::finish(IngressOp& op) {
  forget(op);
  records_.give_back(op);
}

// Hands the record of an operation that the provider still holds over to the worker. Unless the
// queue is being destroyed, the caller must first claim one more record to replace it.
void IngressQueue::orphan(IngressOp& op) {
  forget(op);
  op.connection = nullptr;
  op.unlist();
  records_.transfer_one_to(shared_.orphan_records);
  shared_.orphans.push_back(op);
}

void IngressQueue::count_flushed(const IngressOp& op) {
  assert(op.flush->pending > 0);
  RequestTrace* trace_state = op.flush->trace_state.get();
  if (--op.flush->pending == 0 && trace_state) trace_state->whole.end();
}

void IngressQueue::drop_waiting() {
  for (IngressOp& op : waiting_) finish(op);
}

void IngressQueue::post_again(IngressOp& op) {
  op.unlist();
  op.rounds = 0;
  op.failed = op.stranded = false;
  waiting_.push_back(op);
  shared_.due.ensure_listed(*this);
}

void IngressQueue::on_fault(IngressOp& op, Endpoints& endpoints) {
  if (op.purpose == Purpose::gpu_copy) {
    // Part of the copy may yet land, so it is repeated only once ingress has been closed.
    op.failed = true;
    if (!op.stranded) connection_.peer.barriers.request_fence();
  } else if (endpoints.flush_gpu(*op.memory)) {
    count_flushed(op);
    finish(op);
  } else {
    post_again(op);
  }
}

// Handles a fault in posting an operation. True if that has finished the operation.
bool IngressQueue::on_refusal(IngressOp& op, Fault fault, Endpoints& endpoints) {
  if (op.purpose == Purpose::tagged_receive) {
    connection_.fail(errors::device_failed("a tagged receive could not be posted", fault));
  } else if (!endpoints.is_retryable(fault) || !connection_.peer.retransmit_agreed) {
    connection_.fail(errors::gpu_unreachable(op.rail, op.bytes.size(), fault));
  } else if (op.purpose == Purpose::gpu_copy) {
    change_rail(op);
  } else if (endpoints.flush_gpu(*op.memory)) {
    count_flushed(op);
    finish(op);
    return true;
  }
  return false;
}

void IngressQueue::check_stuck(Endpoints& endpoints) {
  if (connection_.failure() || !connection_.peer.retransmit_agreed) return;
  for (List<IngressOp>* list : {&waiting_, &posted_}) {
    for (IngressOp& op : *list) {
      ++op.rounds;
      if (op.purpose == Purpose::gpu_copy) {
        if (op.rounds % RailSet::kRoundsPerTimeout != 0) continue;
        list == &posted_ ? on_fault(op, endpoints) : change_rail(op);
      } else if (op.rounds > kRoundsToFlushWithoutNic && endpoints.flush_gpu(*op.memory)) {
        // A late read only stores a byte in the scratch region, so it needs no barrier.
        if (list == &posted_) records_.grow();
        count_flushed(op);
        list == &posted_ ? orphan(op) : finish(op);
      }
    }
  }
}

void IngressQueue::on_ingress_closed(RailMask rails, const Unclosed& left) {
  List<IngressOp> ended;
  for (List<IngressOp>* list : {&posted_, &stranded_}) {
    for (IngressOp& op : *list) {
      if (!has_rail(rails, op.rail)) continue;
      op.unlist();
      ended.push_back(op);
    }
  }
  for (IngressOp& op : ended) {
    const bool held = has_rail(left.pending, op.rail);
    if (op.purpose == Purpose::flush && held) {
      records_.grow();
      orphan(op);
      add(Purpose::flush, op.rail, op.bytes, op.memory).flush = op.flush;
    } else if (held) {
      op.stranded = true;
      op.unlist();
      stranded_.push_back(op);
    } else {
      if (op.purpose == Purpose::gpu_copy) {
        if (has_rail(left.failed, op.rail)) connection_.fail(errors::gpu_copy_uncancelled(op.rail));
        if ((op.failed || op.stranded) && !connection_.failure()) change_rail(op);
      }
      post_again(op);
    }
  }
}

bool IngressQueue::involves(const Memory* memory) const {
  const auto uses_it = [&](const IngressOp& op) { return !memory || op.memory == memory; };
  return waiting_.find(uses_it) || posted_.find(uses_it) || stranded_.find(uses_it);
}

bool IngressQueue::has_posted(const Memory* memory) const {
  return posted_.find([&](const IngressOp& op) { return !memory || op.memory == memory; });
}

unsigned IngressQueue::flushing() const {
  unsigned rails = 0;
  for (unsigned rail = 0; rail < kMaxRails; ++rail) rails |= unsigned{flushes_[rail] > 0} << rail;
  return rails;
}

}  // namespace weft::engine
