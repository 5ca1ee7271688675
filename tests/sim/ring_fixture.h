// A test fixture with a connection that is used as NCCL's LL protocol uses one. Each message is a
// step, and goes from a slot of the sender's ring to the same slot of the receiver's.
#pragma once

#include <deque>

#include "sim/flow.h"
#include "sim/mail_fixture.h"

namespace weft::sim {

class RingWorkers : public MailWorkers {
 protected:
  static constexpr unsigned kSlots = wire::Place::kSlots;
  static constexpr std::size_t kSlotSize = 1024, kSmall = 64;

  explicit RingWorkers(const NodeConfig& config = usual_config(), std::size_t slot_size = kSlotSize)
      : MailWorkers(config) {
    source = Region(network, kSlots * slot_size);
    destination = Region(network, kSlots * slot_size);
  }

  // Opens a connection, and moves four messages, which is enough to bind its rings. The sender has
  // then been told that all four are consumed.
  void open() {
    connect();
    send_step = receive_step = 0;
    for (unsigned step = 0; step < kSlots; ++step)
      network.expect_writes(slot(destination, step).bytes);
    exchange(4);
  }

  // Gives a step's slot, or the first `size` bytes of it.
  static engine::Buffer slot(const Region& ring, unsigned step,
                             std::optional<std::size_t> size = {}) {
    const std::size_t whole = ring.memory.bytes.size() / kSlots;
    return {ring.memory.bytes.subspan(step % kSlots * whole, size.value_or(whole)), 0,
            &ring.memory};
  }

  // Offers the next step's message to the sender. Null if it is refused.
  engine::Request* send_next(std::size_t size = kSmall) {
    const engine::Buffer buffer = slot(source, send_step, size);
    for (std::size_t at = 0; at < size; ++at) buffer.bytes[at] = byte_of(send_step, at);
    engine::Request* out = a->send(*sender, buffer);
    if (!out) return nullptr;
    ++send_step;
    return sends.emplace_back(out);
  }
  // Sends messages until one is refused, without letting the network move. Returns their number.
  unsigned send_all(std::size_t size = kSmall) {
    unsigned sent = 0;
    while (sent < kSlots && send_next(size)) ++sent;
    return sent;
  }
  void release_sends() {
    for (engine::Request* out : std::exchange(sends, {})) {
      require(a->engine.test(*out), "a send is not done");
      a->engine.release(*out);
    }
  }

  // Posts the next step's receive, which is for the whole slot unless `capacity` is given.
  engine::Request* receive_next(std::optional<std::size_t> capacity = {}) {
    const engine::Buffer buffer = slot(destination, receive_step, capacity);
    engine::Request* in = b.receive(*receiver, {&buffer, 1}, marks_receives);
    if (in) receives.push_back({in, receive_step++});
    return in;
  }
  // Checks and releases the oldest receive. Nothing may write to its slot until consume().
  void finish_receive(std::size_t size = kSmall) {
    const auto [in, step] = receives.at(0);
    receives.pop_front();
    require(b.engine.test(*in) && in->sizes[0] == size,
            "a receive is not done, or has a wrong size");
    const std::span<std::byte> bytes = slot(destination, step).bytes;
    for (std::size_t at = 0; at < size; ++at)
      require(bytes[at] == byte_of(step, at), "a receive holds the wrong bytes");
    b.engine.release(*in);
    network.forbid_writes(bytes);
    unconsumed.push_back(bytes);
  }
  void consume() {
    network.expect_writes(unconsumed.at(0));
    unconsumed.pop_front();
    if (reports_consumption) b.consume(*receiver);
    run_until_quiet();
  }
  // Posts, checks and consumes the receives of messages that have landed already.
  void take_early(unsigned messages, std::size_t size = kSmall) {
    for (; messages > 0; --messages) {
      const engine::Request* in = receive_next();
      require(in && in->done(), "a message has not landed before its receive");
      finish_receive(size);
      consume();
    }
  }

  // Moves messages one at a time, each after its receive has been posted.
  void exchange(unsigned messages, std::size_t size = kSmall) {
    for (; messages > 0; --messages) {
      receive_next();
      run_until_quiet();
      require(send_next(size), "a send was refused although its receive is posted");
      run_until_quiet();
      release_sends();
      finish_receive(size);
      consume();
    }
  }
  void skip_steps(unsigned steps) {
    send_step += steps;
    receive_step += steps;
  }
  // Runs the network and the sender, so that writes land and complete, and `b` reads no arrival.
  void land_unread() { pass(20ms, {&*a}); }
  // Raises a fence at `b` that discards the arrivals which it has not read.
  void fence_and_discard_arrivals() {
    for (unsigned rail = 0; rail < b.transport.capabilities().rails; ++rail) {
      std::erase_if(b.transport.nic(rail).completions,
                    [](const Network::Unread& unread) { return !unread.completion.operation; });
    }
    ask_for_fence();
  }

  unsigned send_step = 0, receive_step = 0;
  bool marks_receives = true, reports_consumption = true;

 private:
  struct Posted {
    engine::Request* request;
    unsigned step;
  };

  static std::byte byte_of(unsigned step, std::size_t at) {
    return pattern_at(std::uint64_t{step} << 32, at);
  }

  std::vector<engine::Request*> sends;
  std::deque<Posted> receives;
  std::deque<std::span<std::byte>> unconsumed;
};

// The same connection, open and with its rings bound.
class BoundRing : public RingWorkers {
 protected:
  BoundRing() { open(); }
};

}  // namespace weft::sim
