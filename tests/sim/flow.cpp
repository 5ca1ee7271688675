// Plans a connection's messages, makes its calls, and checks every byte that arrives.
#include "sim/flow.h"

#include <algorithm>

namespace weft::sim {
namespace {

bool untouched(std::span<const std::byte> bytes) {
  return std::ranges::all_of(bytes, [](std::byte byte) { return byte == Region::kUntouched; });
}

}  // namespace

Flow::Flow(Network& network, Node& from, Node& to, Traffic& traffic, Limits limits)
    : network_(network),
      random_(network.random()),
      from_(from),
      to_(to),
      traffic_(traffic),
      listener_(&to.engine.listen()),
      sender_(&from.engine.connect(to.engine.handle(*listener_), {}, random_.percent(30))) {
  sources_.gpu_percent = random_.one_of({0U, 0U, 50U});
  destinations_.gpu_percent = random_.one_of({0U, 50U, 100U});
  if (limits.partly_registered) {
    sources_.transport = &from.transport;
    destinations_.transport = &to.transport;
  }
  if (limits.has_rings) make_rings();
}

engine::Buffer Flow::allocate(Memories& memories, std::size_t size, int tag) {
  if (size == 0) return {{}, tag, nullptr};
  const std::size_t gap = random_.between(1, 40);
  if (memories.live.empty() || memories.used + gap + size > kRegionSize) {
    memories.live.emplace_back(network_, kRegionSize, random_.percent(memories.gpu_percent),
                               memories.transport ? memories.transport->alive() : kAnyRail);
    memories.used = 0;
  }
  const engine::Memory& memory = memories.live.back().memory;
  memories.used += gap + size;
  return {memory.bytes.subspan(memories.used - size, size), tag, &memory};
}

// Gives the rails random weights, because these messages are too small for the engine to measure
// rates by.
void Flow::weigh_at_random() {
  std::array<unsigned, kMaxRails> weights;
  for (unsigned& weight : weights) weight = random_.between(16, 256);
  sender_->peer.rails.set_weights(weights, true);
}

void Flow::plan(bool last, unsigned groups) {
  if (sender_ && random_.percent(20)) weigh_at_random();
  last_ = last;
  depth_ = random_.one_of({1U, 8U, 40U});
  if (ring_plan_) return plan_in_rings(groups * random_.one_of({4U, 8U}));
  const unsigned tags = random_.one_of({1U, 3U, 8U});
  const unsigned widest = random_.one_of({1U, kMaxGroup});
  const unsigned large = random_.one_of({0U, 20U, 90U});
  for (; groups > 0; --groups) {
    std::vector<const Message*>& group = to_receive_.emplace_back();
    for (unsigned count = random_.between(1, widest); count > 0; --count) {
      const std::size_t size =
          random_.percent(10) ? 0 : random_.below(random_.percent(large) ? 3000 : 100);
      // The tags differ only above bit 15, to catch code that truncates them.
      const int tag = static_cast<int>(random_.below(tags)) * 0x10000;
      Message& message = messages_.emplace_back(
          Message{random_.bits(), size, allocate(sources_, size, tag),
                  allocate(destinations_, size + random_.one_of({0U, 200U}), tag)});
      group.push_back(&message);
      to_send_[tag].push_back(&message);
    }
  }
}

bool Flow::sender_busy() const {
  return sender_ && (lingering_ || !connected_ || !to_send_.empty() || !sends_.empty());
}

bool Flow::receiver_busy() const {
  return listener_ || closing_ ||
         (receiver_ && (!unconsumed_.empty() || !to_receive_.empty() || !receives_.empty() ||
                        !flushes_.empty()));
}

void Flow::step() {
  if (random_.percent(50)) {
    if (sender_busy() && !from_.paused) step_sender();
  } else if (receiver_busy() && !to_.paused) {
    step_receiver();
  }
}

void Flow::step_sender() {
  if (lingering_) {
    from_.engine.progress();
    failed(*sender_);
    return close_sender();
  }
  if (!connected_) {
    // This imitates the plugin's connect when the backstop is off. For a tentative connection, that
    // call runs progress passes until the ConnectConfirm frame has been sent.
    connected_ = from_.engine.connected(*sender_) &&
                 (!sender_->tentative || sender_->peer.control.settled(sender_->handshake.ticket));
    if (!connected_ && sender_->established()) from_.engine.progress();
  } else if (!to_send_.empty() && sends_.size() < kMaxGroup * depth_ && random_.percent(50)) {
    post_send();
  } else if (!sends_.empty()) {
    test(from_, sends_, true);
  }
  if (failed(*sender_) || (last_ && !sender_busy())) close_sender();
}

void Flow::step_receiver() {
  if (closing_) {
    to_.engine.progress();
    return close_receiver();
  }
  if (listener_) {
    receiver_ = to_.engine.accept(*listener_);
    if (receiver_) to_.engine.close(*std::exchange(listener_, nullptr));
    return;
  }
  if (!flushes_.empty() && (flushes_.size() == kMaxReceives || random_.percent(30))) {
    test_flush();
  } else if (!unconsumed_.empty() && random_.percent(25)) {
    consume();
  } else if (!to_receive_.empty() && receives_.size() < depth_ &&
             is_free(*to_receive_.front().front()) && random_.percent(50)) {
    post_receive();
  } else if (!receives_.empty()) {
    test(to_, receives_, false);
  }
  if (failed(*receiver_) || (last_ && !receiver_busy())) close_receiver();
}

void Flow::post_send() {
  const auto queue = std::next(to_send_.begin(), random_.below(to_send_.size()));
  Message& message = *queue->second.front();
  const auto has_its_slot = [&](const Posted& open) {
    return open.messages.front()->source.bytes.data() == message.source.bytes.data();
  };
  if (message.in_ring && std::ranges::any_of(sends_, has_its_slot))
    return test(from_, sends_, true);
  for (std::size_t i = 0; !message.offered && i < message.size; ++i) {
    message.source.bytes[i] = pattern_at(message.pattern, i);
  }
  message.offered = true;
  const std::uint64_t standing = sender_->counters.standing;
  engine::Request* request = from_.send(*sender_, message.source);
  if (!request) return;
  if (sender_->counters.standing != standing) check_standing(message);
  if (request->done_early) {
    require(from_.has_backstop && !message.source.on_gpu(),
            "a send was staged from GPU memory, or with no backstop to send it again");
    ++traffic_.staged;
  }
  last_sent_at_ = network_.now();
  sends_.push_back({request, {&message}});
  if (request->pending > 1) ++traffic_.striped;
  queue->second.pop_front();
  if (queue->second.empty()) to_send_.erase(queue);
}

void Flow::post_receive() {
  std::vector<engine::Buffer> buffers;
  for (const Message* message : to_receive_.front()) {
    std::span<std::byte>& bytes = buffers.emplace_back(message->destination).bytes;
    bytes = bytes.first(message->capacity.value_or(bytes.size()));
  }
  const Message* first = to_receive_.front().front();
  engine::Request* request = to_.receive(*receiver_, buffers, first->in_ring);
  if (!request) return;
  first->posted_in = receiver_->peer.table.ingress_epoch();
  if (ring_plan_) unconsumed_.push_back(first);
  for (const Message* message : to_receive_.front())
    network_.expect_writes(message->destination.bytes);
  receives_.push_back({request, std::move(to_receive_.front())});
  to_receive_.pop_front();
}

void Flow::test(Node& node, std::deque<Posted>& posted, bool sending) {
  const auto at = posted.begin() + (random_.percent(80) ? 0 : random_.below(posted.size()));
  if (!at->request->done() && node.engine.must_wait(*at->request)) return;
  if (!node.engine.test(*at->request)) return;
  for (std::size_t i = 0; i < at->messages.size(); ++i) {
    const Message& message = *at->messages[i];
    if (!sending) check_arrival(message, at->request->sizes[i]);
    if (!sending && message.in_ring) continue;
    // The buffer belongs to the caller again. Overwriting it makes any later read or write of it
    // show.
    std::ranges::fill((sending ? message.source : message.destination).bytes.first(message.size),
                      Region::kUntouched);
  }
  node.engine.release(*at->request);
  if (!sending) flush(at->messages);
  posted.erase(at);
}

void Flow::flush(const std::vector<const Message*>& messages) {
  std::vector<engine::Buffer> buffers;
  for (const Message* message : messages) {
    buffers.push_back(message->destination);
    buffers.back().bytes = message->destination.bytes.first(message->size);
  }
  if (engine::Request* request = to_.engine.flush(*receiver_, buffers)) {
    flushes_.push_back({request, messages});
    ++traffic_.flushes;
  } else if (!receiver_->failure()) {
    check_visible(messages);
  }
}

void Flow::test_flush() {
  const auto at = flushes_.begin() + random_.below(flushes_.size());
  if (!to_.engine.test(*at->request)) return;
  check_visible(at->messages);
  to_.engine.release(*at->request);
  flushes_.erase(at);
}

void Flow::check_visible(const std::vector<const Message*>& messages) {
  for (const Message* message : messages) {
    require(!message->destination.on_gpu() ||
                network_.take_visible(message->destination.bytes) == message->size,
            "the GPU cannot see what a flush should have shown it, or the CPU wrote to it");
    message->visible = true;
  }
}

void Flow::check_arrival(const Message& message, std::uint32_t size) {
  network_.forbid_writes(message.destination.bytes);
  require(size == message.size, "a receive reported the wrong size");
  require(size <= message.capacity.value_or(size), "a receive took more than it had room for");
  check_bytes(message);
  ++traffic_.messages;
}

void Flow::check_bytes(const Message& message) {
  for (std::size_t i = 0; i < message.size; ++i) {
    require(message.destination.bytes[i] == pattern_at(message.pattern, i),
            "a receive holds the wrong bytes");
  }
  require(untouched(message.destination.bytes.subspan(message.size)),
          "bytes landed past the message");
}

bool Flow::failed(const engine::Connection& connection) {
  if (!connection.failure()) return false;
  // Nothing can stop a copy to a GPU if the NICs at both of its ends stay sick.
  may_fail_ |= network_.has_copied_without_barrier(to_.transport.capabilities());
  if (!may_fail_) throw Violation("a connection failed: " + connection.failure()->describe_cause());
  ++traffic_.failures;
  return true;
}

void Flow::time_out_copy_without_barrier() {
  if (receiver_ && receiver_->has_local_work() &&
      network_.has_copied_without_barrier(to_.transport.capabilities())) {
    receiver_->fail(engine::errors::gpu_stuck(0));
  }
}

void Flow::abort_one_end() {
  if (random_.percent(50)) return close_sender();
  close_receiver();
}

void Flow::close() {
  close_sender();
  close_receiver();
}

void Flow::close_sender() {
  if (!sender_) return;
  withdraw(from_, *sender_, sources_);
  deregister(sources_);
  lingering_ = sender_->must_linger();
  if (lingering_) return;
  // A close waits only a second for staged sends, and a run of rail failures can take longer.
  if (sender_->unfinished() && network_.now() - last_sent_at_ > std::chrono::seconds(1))
    tolerate_failure();
  traffic_.eager += sender_->counters.eager;
  traffic_.standing += sender_->counters.standing;
  from_.engine.close(*std::exchange(sender_, nullptr));
}

// Takes the next step towards closing. As NCCL does, it frees the receiver's memory first, and the
// connection may stay open for a while after that.
void Flow::close_receiver() {
  if (!receiver_) return;
  closing_ = true;
  if (teardown_ == Teardown::retract) {
    if (retracting_rings()) return;
    withdraw(to_, *receiver_, destinations_);
    teardown_ = Teardown::free;
  }
  if (teardown_ == Teardown::free) {
    if (receiver_->failure() && to_.engine.withdrawal_incomplete()) return;
    free_destinations();
    teardown_ = Teardown::close;
  }
  if (calls_before_close_-- > 0) return;
  closing_ = false;
  if (!ring_plan_ && receiver_->counters.grants_in_packets < receiver_->counters.messages)
    ++traffic_.mailed;
  to_.engine.close(*std::exchange(receiver_, nullptr));
}

void Flow::free_destinations() {
  deregister(destinations_);
  if (ring_plan_) free_rings();
  for (const Posted& open : receives_) {
    for (const Message* message : open.messages) {
      network_.forbid_writes(message->destination.bytes);
      std::ranges::fill(message->destination.bytes, Region::kUntouched);
    }
  }
}

// Withdraws one end's memory while its connection is still open, which is the order that NCCL
// uses.
void Flow::withdraw(Node& node, engine::Connection& connection, const Memories& memories) {
  const bool from_all = random_.percent(30);
  for (const Region& region : memories.live) {
    from_all ? node.engine.withdraw(region.memory)
             : node.engine.withdraw(connection, &region.memory);
  }
}

void Flow::deregister(Memories& memories) {
  for (const Region& region : memories.live) network_.deregister_memory(region.memory);
  memories.released.splice(memories.released.end(), memories.live);
}

void Flow::check_released_memory() const {
  for (const Region& region : destinations_.released) {
    require(untouched(region.memory.bytes), "bytes landed in memory that had been given back");
  }
}

}  // namespace weft::sim
