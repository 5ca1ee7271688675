// The state machines of the proxy's operations, and its loop over them.
#include "model/proxy.h"

#include <algorithm>

namespace model {

bool SendOperation::progress() {
  Transfer& transfer = requests_.first();
  Connection& connection = transfer.connection;
  clock::now += parameters.visit;

  // A private buffer's slots become writable as sends finish. A shared buffer's are offered here.
  if (offered_ < transfer.messages && offered_ < done_ + transfer.depth(1)) {
    ++offered_;
    if (connection.shared) connection.writable.advance(transfer.step(offered_), clock::now);
    return true;
  }
  if (sent_ < offered_ && connection.written.time_of(transfer.step(sent_ + 1)) <= clock::now) {
    if (transfer.protocol == kLL) {
      const auto bytes = static_cast<double>(transfer.source(sent_).message_size);
      clock::now += bytes / 16 * parameters.flag_check;
    }
    if (requests_.send(sent_)) {
      ++sent_;
      return true;
    }
  }
  if (done_ == sent_ || !requests_.test_send(done_)) return false;
  ++done_;
  if (!connection.shared) connection.writable.advance(transfer.step(done_) + kSteps, clock::now);
  return true;
}

ReceiveOperation::ReceiveOperation(Net& net, std::span<Transfer* const> transfers)
    : transfers_(transfers.size()), unfinished_(transfers.size()) {
  for (std::size_t i = 0; i < transfers.size(); ++i) {
    transfers[i]->position = i;
    transfers[i]->siblings = transfers.size();
  }
  const auto comm_of = [&](std::size_t i) { return transfers[i]->connection.receiver.comm.handle; };
  while (!transfers.empty()) {
    const std::size_t most = std::min(transfers.size(), net.largest_group());
    std::size_t size = 1;
    while (size < most && comm_of(size) == comm_of(0)) ++size;
    groups_.push_back({Requests(net, transfers.first(size)), std::vector<std::size_t>(size)});
    transfers = transfers.subspan(size);
  }
}

bool ReceiveOperation::post(Group& group) {
  const Transfer& transfer = group.requests.first();
  if (group.posted == transfer.messages ||
      group.posted >= std::ranges::min(group.consumed) + transfer.depth(transfers_) ||
      !group.requests.receive(group.posted)) {
    return false;
  }
  ++group.posted;
  return true;
}

bool ReceiveOperation::test(Group& group) {
  if (group.received == group.posted || !group.requests.test_receive(group.received)) return false;
  ++group.received;
  return true;
}

// Tells the GPU of a message that has been received. Only a Simple kernel waits for that.
bool ReceiveOperation::announce(Group& group) {
  if (group.announced == group.received) return false;
  ++group.announced;
  for (Transfer* transfer : group.requests.transfers()) {
    if (transfer->protocol != kSimple) continue;
    transfer->connection.received.advance(transfer->step(group.announced), clock::now);
  }
  return true;
}

// Takes back the slots that the GPU has read. NCCL calls irecvConsumed for a group as soon as the
// GPU has read any one of its buffers.
bool ReceiveOperation::reclaim(Group& group) {
  bool busy = false;
  for (std::size_t i = 0; i < group.consumed.size(); ++i) {
    Transfer& transfer = *group.requests.transfers()[i];
    std::size_t& consumed = group.consumed[i];
    while (consumed < group.announced &&
           transfer.connection.consumed.time_of(transfer.step(consumed + 1)) <= clock::now) {
      group.requests.report_consumed(consumed);
      if (++consumed == transfer.messages) --unfinished_;
      busy = true;
    }
  }
  return busy;
}

// A visit ends after the first stage at which any group advances.
bool ReceiveOperation::progress() {
  clock::now += parameters.visit * static_cast<double>(transfers_);
  const auto for_all = [this](auto stage) {
    bool busy = false;
    for (Group& group : groups_) busy |= (this->*stage)(group);
    return busy;
  };
  return for_all(&ReceiveOperation::post) || for_all(&ReceiveOperation::test) ||
         for_all(&ReceiveOperation::announce) || for_all(&ReceiveOperation::reclaim);
}

void Proxy::add(const Connection& connection, Operation operation) {
  std::deque<Operation>*& queue = queues_by_connection_[&connection];
  if (!queue) queue = &queues_.emplace_back();
  queue->push_back(std::move(operation));
  ++unfinished_;
}

void Proxy::add_send(Transfer& transfer) {
  add(transfer.connection, SendOperation(*net_, &transfer));
}

void Proxy::add_receive(std::span<Transfer* const> transfers) {
  add(transfers.front()->connection, ReceiveOperation(*net_, transfers));
}

bool Proxy::step() {
  while (next_queue_ < queues_.size() && queues_[next_queue_].empty()) ++next_queue_;
  if (next_queue_ == queues_.size()) {
    // NCCL looks for new operations after an idle pass and after every eighth busy one, and yields
    // the CPU if there are none.
    if (!std::exchange(pass_was_busy_, false) || ++passes_since_yield_ == 8) {
      clock::now += parameters.yield;
      passes_since_yield_ = 0;
    }
    next_queue_ = 0;
    return false;
  }
  std::deque<Operation>& queue = queues_[next_queue_++];
  if (!std::visit([](auto& operation) { return operation.progress(); }, queue.front()))
    return false;
  if (std::visit([](auto& operation) { return operation.finished(); }, queue.front())) {
    queue.pop_front();
    if (--unfinished_ == 0) next_queue_ = 0;
  }
  pass_was_busy_ = true;
  return true;
}

}  // namespace model
