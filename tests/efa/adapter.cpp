// Decides when an adapter executes each posted operation, and gathers the completions.
#include "efa/adapter.h"

#include <algorithm>
#include <cstring>

#include "efa/process.h"
#include "efa/wire.h"

namespace efa {
namespace {

constexpr std::uint32_t kTurnsPerAdvance = 16;
// If Hardware::shuffle is set, the next completion is chosen at random from this many of the
// oldest, because EFA does not complete operations in order.
constexpr std::uint32_t kShuffleWindow = 4;

// The id by which a receive's completion names the receive.
std::uint64_t id_of(const Receive& receive, const QueuePair* pair) {
  return pair != nullptr && pair->receive_ids ? pair->receive_ids[receive.id] : receive.id;
}

// Queues a completion that the queue pair's own NIC makes, as opposed to an arrival from a sender.
void add_completion(QueuePair& pair, Completion completion) {
  CompletionQueue& queue = completion.inbound ? *pair.receive_queue : *pair.send_queue;
  completion.queue_pair = &pair;
  completion.details.queue_pair = static_cast<std::uint16_t>(pair.qp_base.qp_num);
  if (reserve_completion(*queue.entry)) queue.ready_at(queue.end_ready++) = completion;
}

// Counts a finished operation, queues its completion, and frees its record for reuse.
void complete(Operation& operation, Status status) {
  QueuePair& pair = *operation.queue_pair;
  Nic& nic = pair.adapter->nic;
  const bool write = operation.kind == dma::Kind::write;
  if (status == Status::ok) {
    nic.count(write ? kWrites : operation.kind == dma::Kind::read ? kReads : kSends);
  } else if (status != Status::flushed) {
    nic.count(kErrors);
  }
  add_completion(pair, {.id = operation.id, .details = {.status = status, .write = write}});
  pair.spare.push_front(operation);
}

}  // namespace

Operation& QueuePair::open_operation(const Operation& request) {
  ++sends_open;
  Operation& operation = spare.empty() ? operations[operations_touched++] : spare.pop_front();
  operation = request;
  operation.queue_pair = this;
  return operation;
}

Adapter::Adapter(State& machine, int nic_index, ProcessToken owner)
    : state(machine),
      index(nic_index),
      nic(machine.nic(nic_index)),
      token(owner),
      usage(nic.usage(owner)),
      random(static_cast<std::uint32_t>(machine.hardware.seed * 1000003 + nic_index * 7919ULL)) {}

void Adapter::await_accesses_to(ProcessToken dead) {
  for (int i = 0; i < state.nic_count; ++i) state.await_accesses_to({dead, i});
}

void Adapter::submit(Operation& operation) {
  if (state.hardware.shuffle && random_below(4) == 0) {
    operation.turns_to_wait = 1 + random_below(4);
  } else if (const Attempt attempt = execute(*this, operation); attempt.step == Step::finished) {
    return complete(operation, attempt.status);
  }
  waiting.push_back(operation);
  ++waiting_count;
  if (operation.queue_pair->ring.entries.empty()) wake_background_thread();
}

bool Adapter::advance() {
  bool moved = false;
  for (std::uint32_t turns = std::min(waiting_count.load(), kTurnsPerAdvance); turns > 0; --turns) {
    Operation& operation = waiting.pop_front();
    Attempt attempt{Step::moved};
    if (operation.turns_to_wait > 0) {
      --operation.turns_to_wait;
    } else {
      attempt = execute(*this, operation);
    }
    if (attempt.step == Step::link_busy) {
      waiting.push_front(operation);
      break;
    }
    moved |= attempt.step != Step::blocked;
    if (attempt.step == Step::finished) {
      --waiting_count;
      complete(operation, attempt.status);
    } else {
      waiting.push_back(operation);
    }
  }
  return moved;
}

bool Adapter::advance_any() {
  for (std::uint32_t i = 0; i <= waiting_count / kTurnsPerAdvance; ++i) {
    if (advance()) return true;
  }
  return false;
}

void Adapter::collect_arrivals(CompletionQueue& queue) {
  CompletionQueueEntry& entry = *queue.entry;
  for (const std::uint32_t end = entry.arrived; queue.collected != end; ++queue.collected) {
    const Arrival& arrival = queue.rings->arrivals[queue.collected & (entry.depth - 1)];
    QueuePair* const pair = queue_pairs[arrival.queue_pair];
    const Receive receive =
        arrival.unsolicited ? Receive{} : nic.receive_at(arrival.queue_pair, arrival.receive);
    if (arrival.staged) {
      const std::uint32_t start = (arrival.staged_end - arrival.length) % CompletionRings::kStaging;
      scatter(state, index, std::span(queue.rings->staging).subspan(start, arrival.length),
              receive);
      entry.staging_freed.store(arrival.staged_end, std::memory_order_release);
    }
    queue.ready_at(queue.end_ready++) = {.id = arrival.unsolicited ? 0 : id_of(receive, pair),
                                         .queue_pair = pair,
                                         .inbound = true,
                                         .details = arrival};
  }
}

std::optional<Completion> Adapter::take_completion(CompletionQueue& queue) {
  if (queue.entry->overrun) {
    die("a completion queue of %d entries on %s overran; make it larger, or poll it sooner",
        queue.cqe, nic.name.data());
  }
  collect_arrivals(queue);
  const std::uint32_t count = queue.end_ready - queue.first_ready;
  if (count == 0) return std::nullopt;
  Completion& first = queue.ready_at(queue.first_ready);
  if (state.hardware.shuffle) {
    const std::uint32_t chosen = random_below(std::min(count, kShuffleWindow));
    std::swap(first, queue.ready_at(queue.first_ready + chosen));
  }
  // An empty ring restarts at index zero, so that a deep queue does not touch all its pages.
  if (++queue.first_ready == queue.end_ready) queue.first_ready = queue.end_ready = 0;
  --queue.entry->unread;
  return first;
}

void Adapter::flush(QueuePair& pair) {
  const std::uint32_t number = pair.qp_base.qp_num;
  collect_arrivals(*pair.receive_queue);
  for (std::uint32_t left = waiting_count; left > 0; --left) {
    Operation& operation = waiting.pop_front();
    if (operation.queue_pair == &pair) {
      --waiting_count;
      complete(operation, Status::flushed);
    } else {
      waiting.push_back(operation);
    }
  }
  for (QueuePairEntry& entry = *pair.entry; entry.has_receive();) {
    const Receive receive = nic.receive_at(number, entry.taken);
    entry.taken += receive.count;
    add_completion(
        pair,
        {.id = id_of(receive, &pair), .inbound = true, .details = {.status = Status::flushed}});
  }
  for (CompletionQueue* queue : {pair.send_queue, pair.receive_queue}) {
    for (std::uint32_t i = queue->first_ready; i != queue->end_ready; ++i) {
      if (queue->ready_at(i).queue_pair == &pair) queue->ready_at(i).queue_pair = nullptr;
    }
  }
  queue_pairs[number] = nullptr;
  std::erase(direct_queue_pairs, &pair);
}

ibv_gid gid_of(const State& state, int nic) {
  ibv_gid gid{.raw = {0xfe, 0x80}};
  std::memcpy(&gid.raw[8], &state.identity, sizeof(state.identity));
  gid.raw[15] = static_cast<std::uint8_t>(nic);
  return gid;
}

}  // namespace efa
