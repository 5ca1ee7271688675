// The real engine on a simulated port, and registered memory to give it.
#pragma once

#include <vector>

#include "engine/rma/engine.h"
#include "sim/port.h"

namespace weft::sim {

using Engine = rma::Engine<Port>;

struct Build {
  unsigned rails = 1;
  unsigned receive_depth = 64;
  engine::ArrivalRoom arrival_room{4096, 2048};
  std::uint32_t eager_max = 512;
  std::uint32_t stripe_min = 256;  // So that small, quick messages are striped.
  std::chrono::seconds connect_timeout{3600};
  bool tagged = false;
  engine::Patience patience{};
  bool backstop = false;
  bool recovers = false;
  RailMask standby = 0;
  bool sends_are_cheaper = false;
  bool posts_are_costly = false;
};

struct Node {
  Node(Network& network, const Build& build)
      : port(network, {build.rails,
                       build.receive_depth,
                       build.arrival_room,
                       "sim",
                       build.tagged,
                       network.weather().sequenced,
                       build.recovers,
                       build.standby,
                       {},
                       build.sends_are_cheaper,
                       build.posts_are_costly}),
        engine(port, {.ledger = ledger,
                      .seed = network.random().bits(),
                      .name = "node",
                      .max_message = kMaxMessage,
                      .eager_max = build.eager_max,
                      .stripe_min = build.stripe_min,
                      .connect_timeout = build.connect_timeout,
                      .patience = build.patience,
                      .backstop = build.backstop}) {}

  engine::WorkerCounters ledger;
  Port port;
  Engine engine;
  bool paused = false;
};

struct Region {
  static constexpr std::byte kUntouched{0xA5};

  Region(Network& network, std::size_t size, bool on_gpu = false, RailMask rails = kAnyRail)
      : pages(size), memory(network.register_memory(pages.bytes(), on_gpu, rails)) {
    std::ranges::fill(pages.bytes(), kUntouched);
  }

  Pages pages;  // Aligned alike in every run, so a seed cuts the same stripes.
  engine::Memory memory;
};

}  // namespace weft::sim
