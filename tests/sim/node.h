// A simulated worker, which is the real engine on a simulated transport, and registered memory to
// give it.
#pragma once

#include <vector>

#include "engine/engine.h"
#include "sim/transport.h"

namespace weft::sim {

using Engine = engine::Engine<Transport>;

struct NodeConfig {
  unsigned rails = 1;
  unsigned receive_depth = 64;
  engine::ArrivalRoom arrival_room{4096, 2048, 64};
  std::uint32_t eager_max = 512;
  // The least size of a stripe is low so that even small messages, which are quick to simulate, are
  // striped.
  std::optional<std::uint32_t> stripe_min = 256;
  std::chrono::seconds connect_timeout{3600};
  bool tagged = false;
  engine::Timeouts timeouts{};
  bool backstop = false;
  bool can_retransmit = false;
  RailMask standby = 0;
  bool sends_are_cheaper = false;
  bool posts_are_costly = false;
  bool has_mailboxes = false;
  bool gathers = false;
  bool standing_grants = true;
  bool refuses_optional_memory = false;
  engine::Observer* observer = nullptr;
};

struct Node {
  Node(Network& network, const NodeConfig& config)
      : transport(network,
                  {config.rails,
                   config.receive_depth,
                   config.arrival_room,
                   "sim",
                   config.tagged,
                   network.conditions().sequenced,
                   config.can_retransmit,
                   config.standby,
                   {},
                   config.sends_are_cheaper,
                   config.posts_are_costly,
                   network.conditions().cancels,
                   network.conditions().queue_depth,
                   config.has_mailboxes,
                   config.gathers},
                  config.refuses_optional_memory),
        engine(transport, {.counters = counters,
                           .seed = network.random().bits(),
                           .name = {.host = {"node"}},
                           .max_message = kMaxMessage,
                           .eager_max = config.eager_max,
                           .stripe_min = config.stripe_min,
                           .connect_timeout = config.connect_timeout,
                           .timeouts = config.timeouts,
                           .backstop = config.backstop,
                           .standing_grants = config.standing_grants,
                           .observer = config.observer}),
        has_backstop(config.backstop) {}

  // These three make the calls that the plugin makes for isend, irecv and irecvConsumed.
  engine::Request* send(engine::Sender& sender, const engine::Buffer& buffer) {
    engine::Request* request = buffer.memory ? engine.send_plainly(sender, buffer) : nullptr;
    return request ? request : engine.send(sender, buffer);
  }
  engine::Request* receive(engine::Receiver& receiver, std::span<const engine::Buffer> buffers,
                           bool into_ring = false) {
    engine::Request* request = nullptr;
    if (buffers.size() == 1 && buffers.front().memory) {
      request = into_ring ? engine.receive_into_ring(receiver, buffers.front())
                          : engine.receive_plainly(receiver, buffers.front());
    }
    return request ? request : engine.receive(receiver, buffers, into_ring);
  }
  void consume(engine::Receiver& receiver) {
    if (receiver.count_consumed()) engine.on_consumed(receiver);
  }

  engine::WorkerCounters counters;
  Transport transport;
  Engine engine;
  const bool has_backstop;
  bool paused = false;
};

struct Region {
  static constexpr std::byte kUntouched{0xA5};

  Region(Network& network, std::size_t size, bool on_gpu = false, RailMask rails = kAnyRail)
      : pages(size), memory(network.register_memory(pages.bytes(), on_gpu, rails)) {
    std::ranges::fill(pages.bytes(), kUntouched);
  }

  // The memory is made of whole pages so that it has the same alignment in every run. Where stripes
  // are cut depends on alignment, and a seed must always give the same stripes.
  Pages pages;
  engine::Memory memory;
};

}  // namespace weft::sim
