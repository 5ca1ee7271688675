// A test fixture with two workers that have failover, and a stream of striped messages between
// them.
#pragma once

#include <list>

#include "sim/timed_workers.h"

namespace weft::sim {

class Failover : public TimedWorkers {
 protected:
  static constexpr std::size_t kStriped = 4096;

  explicit Failover(unsigned rails = 3, RailMask standby = 0, const Conditions& conditions = {})
      : TimedWorkers({.rails = rails,
                      .timeouts = {30s, 0s, 100ms},
                      .backstop = true,
                      .can_retransmit = true,
                      .standby = standby},
                     conditions) {
    step_time = 500us;
    connect();
    stream(100ms);
  }

  // Posts a receive and a send, and returns with the message on its way.
  void start() {
    std::ranges::generate(source.memory.bytes, [&] { return std::byte(random.below(256)); });
    in = receive(kStriped);
    for (out = nullptr; !out && !sender->failure(); pass(step_time)) out = send(kStriped);
  }
  void finish() {
    for (const Time end = network.now() + 10s; in->pending + out->pending > 0; pass(step_time))
      require(network.now() < end, "a message never finishes");
    require(b.engine.test(*in) && a->engine.test(*out) && in->sizes[0] == kStriped &&
                std::ranges::equal(source.memory.bytes, destination.memory.bytes),
            "a message came to harm");
    b.engine.release(*in);
    a->engine.release(*out);
  }
  // Sends one message after another for this long, and returns the longest time that one took.
  Duration stream(Duration time) {
    Duration longest{};
    for (const Time end = network.now() + time; network.now() < end;) {
      const Time began = network.now();
      start();
      finish();
      longest = std::max(longest, network.now() - began);
    }
    return longest;
  }
  RailMask rails_in_use() {
    const engine::Counters before = sender->counters;
    stream(50ms);
    RailMask used = 0;
    for (unsigned rail = 0; rail < kMaxRails; ++rail) {
      if (sender->counters.rails[rail].bytes > before.rails[rail].bytes) used |= rail_bit(rail);
    }
    return used;
  }

  std::list<Node> other_peers;
  engine::Request *in = nullptr, *out = nullptr;
};

// The same workers on a network that behaves as EFA does.
class EfaFailover : public Failover {
 protected:
  explicit EfaFailover(const Conditions& conditions = {.cancels = true})
      : Failover(3, 0, conditions) {}
};

}  // namespace weft::sim
