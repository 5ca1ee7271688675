// Assigns a receiver's ingress operations to rails, and decides what becomes of them when a rail
// fails.
#include "engine/p2p/ingress_queue.h"

#include "engine/p2p/transfer_trace.h"
#include "engine/peer/peer_table.h"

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
      records_(shared.records,
               kMaxEntries + kMaxReceives * connection.peer.table.capabilities().rails) {}

IngressQueue::~IngressQueue() {
  drop_waiting();
  for (IngressOp& op : posted_) finish(op);
  for (IngressOp& op : stranded_) op.returned ? finish(op) : orphan(op);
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
  op.route = {rail, rail};
  ++shared_.open;
  shared_.due.ensure_listed(*this);
  return op;
}

// False if no rail that is in service has the copy's memory registered.
bool IngressQueue::choose_route(IngressOp& op) {
  const auto route =
      shared_.routes.choose(connection_.peer, op.memory->rails, op.rail, op.failed_alone);
  op.route = route.value_or(CopyRoute{op.rail, op.rail});
  return route.has_value();
}

// Keeps the copy's next attempt off the route of its latest. Once every rail has failed alone, each
// is tried again in turn.
void IngressQueue::avoid_route(IngressOp& op) {
  shared_.routes.on_failure(op.route);
  if (op.route.crosses()) return;
  const RailMask untried = op.memory->rails & ~op.failed_alone & connection_.peer.rails.open();
  if ((untried & ~rail_bit(op.route.to)) == 0) op.failed_alone = 0;
  op.failed_alone |= rail_bit(op.route.to);
}

IngressOp* IngressQueue::posted_copy(std::uint32_t entry) const {
  return posted_.find(
      [&](const IngressOp& op) { return op.purpose == Purpose::gpu_copy && op.entry == entry; });
}

// A target ignores a repeated packet of a write that has landed, so the copy's source and target
// are free although the provider may still hold it.
void IngressQueue::finish_arrived(IngressOp& op) {
  shared_.routes.on_arrival(op.route);
  if (op.returned) return finish(op);
  records_.grow();
  orphan(op);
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
  op.failed = op.returned = op.stranded = false;
  waiting_.push_back(op);
  shared_.due.ensure_listed(*this);
}

// Part of the copy may yet land, so it stays posted until ingress has been closed. No fault of a
// copy between NICs is final, because one NIC alone may do better.
void IngressQueue::on_copy_fault(IngressOp& op, Fault fault, const Endpoints& endpoints) {
  op.returned = true;
  const Peer& peer = connection_.peer;
  if (peer.retransmit_agreed && peer.barriers.closing_ingress) return;
  if (peer.retransmit_agreed && (op.route.crosses() || endpoints.is_retryable(fault)))
    return give_up_copy(op);
  connection_.fail(errors::gpu_unreachable(op.route.to, op.bytes.size(), fault));
}

void IngressQueue::give_up_copy(IngressOp& op) {
  if (connection_.failure()) return;
  if (!std::exchange(op.failed, true)) avoid_route(op);
  if (!op.stranded) connection_.peer.barriers.request_fence();
}

void IngressQueue::on_flush_fault(IngressOp& op, Endpoints& endpoints) {
  if (!endpoints.flush_gpu(*op.memory)) return post_again(op);
  count_flushed(op);
  finish(op);
}

// Handles a fault in posting an operation. True if that has finished the operation.
bool IngressQueue::on_refusal(IngressOp& op, Fault fault, Endpoints& endpoints) {
  if (op.purpose == Purpose::tagged_receive) {
    connection_.fail(errors::device_failed("a tagged receive could not be posted", fault));
  } else if ((!endpoints.is_retryable(fault) && !op.route.crosses()) ||
             !connection_.peer.retransmit_agreed) {
    connection_.fail(errors::gpu_unreachable(op.rail, op.bytes.size(), fault));
  } else if (op.purpose == Purpose::gpu_copy) {
    avoid_route(op);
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
        list == &posted_ ? give_up_copy(op) : avoid_route(op);
      } else if (op.rounds > kRoundsToFlushWithoutNic && endpoints.flush_gpu(*op.memory)) {
        // A late read only stores a byte in the scratch region, so it needs no barrier.
        if (list == &posted_) records_.grow();
        count_flushed(op);
        list == &posted_ ? orphan(op) : finish(op);
      }
    }
  }
}

void IngressQueue::before_fence() const {
  for (const IngressOp& op : posted_) {
    if (op.route.crosses()) connection_.peer.barriers.copy_sources |= rail_bit(op.route.from);
  }
}

void IngressQueue::on_ingress_closed(RailMask rails, const Unclosed& left) {
  List<IngressOp> ended;
  for (List<IngressOp>* list : {&posted_, &stranded_}) {
    for (IngressOp& op : *list) {
      if (!has_rail(rails, op.route.from) && !has_rail(rails, op.route.to)) continue;
      op.unlist();
      ended.push_back(op);
    }
  }
  for (IngressOp& op : ended) {
    if (op.purpose == Purpose::gpu_copy) {
      on_copy_cut_short(op, left);
    } else if (op.purpose == Purpose::flush && has_rail(left.pending, op.rail)) {
      records_.grow();
      orphan(op);
      add(Purpose::flush, op.rail, op.bytes, op.memory).flush = op.flush;
    } else {
      post_again(op);
    }
  }
}

// Repeats a copy if either of its NICs has closed its endpoint, and otherwise waits for one to do
// so for as long as one may.
void IngressQueue::on_copy_cut_short(IngressOp& op, const Unclosed& left) {
  const RailMask ends = rail_bit(op.route.from) | rail_bit(op.route.to);
  // The provider has let go of a copy whose source is no longer waiting to be closed.
  op.returned |= !has_rail(left.pending, op.route.from);
  if ((ends & ~left.any()) == 0 && (ends & left.pending) != 0) {
    op.stranded = true;
    op.unlist();
    return stranded_.push_back(op);
  }
  if ((ends & ~left.any()) == 0) connection_.fail(errors::gpu_copy_uncancelled(op.route.to));
  if (op.returned) {
    op.rail = op.route.to;
    return post_again(op);
  }
  records_.grow();
  orphan(op);
  IngressOp& again = add(Purpose::gpu_copy, op.route.to, op.bytes, op.memory);
  again.entry = op.entry;
  again.rx = op.rx;
  again.failed_alone = op.failed_alone;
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
