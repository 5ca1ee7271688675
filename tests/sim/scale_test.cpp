// Measures the memory, endpoints and packets that one rank needs in a large all-to-all. Its peers
// are real engines too. They are made in waves of 128 and then destroyed without closing, so that
// the memory left in use is that one rank's. The environment variable SIM_RANKS sets the number of
// ranks.
#include <gtest/gtest.h>

#include <cinttypes>
#include <list>

#include "common/quantity.h"
#include "common/text.h"
#include "plugin/harness/process.h"
#include "sim/node.h"

namespace weft::sim {
namespace {

constexpr unsigned kRails = 4, kReceiveDepth = 256, kWave = 128;
constexpr std::size_t kShare = 1024;

// One connection, which carries one message.
class Exchange {
 public:
  Exchange(Network& network, Engine& from, Engine& to, const Region& source, const Region& target,
           std::size_t slot)
      : network_(network),
        from_(from),
        to_(to),
        listener_(to.listen()),
        sender_(from.connect(to.handle(listener_))),
        out_{source.memory.bytes.subspan(slot * kShare, kShare), 0, &source.memory},
        in_{target.memory.bytes.subspan(slot * kShare, kShare), 0, &target.memory} {
    for (std::byte& byte : out_.bytes) byte = static_cast<std::byte>(slot + sender_.nonce);
  }

  // Makes each end's next call. True once the message has been sent and received.
  bool advance() {
    if (!receive_) {
      if (engine::Receiver* receiver = to_.accept(listener_)) {
        to_.close(listener_);
        network_.expect_writes(in_.bytes);
        receive_ = to_.receive(*receiver, {&in_, 1});
        require(receive_, "a first receive was refused");
      }
    }
    if (!send_ && from_.connected(sender_)) send_ = from_.send(sender_, out_);
    const bool sent = send_ && from_.test(*send_);
    if (!(receive_ && to_.test(*receive_) && sent)) return false;
    require(std::ranges::equal(in_.bytes, out_.bytes), "a share is wrong");
    from_.release(*send_);
    to_.release(*receive_);
    return true;
  }

 private:
  Network& network_;
  Engine &from_, &to_;
  engine::Listener& listener_;
  engine::Sender& sender_;
  const engine::Buffer out_, in_;
  engine::Request *send_ = nullptr, *receive_ = nullptr;
};

struct Footprint {
  std::int64_t heap_bytes;
  std::size_t queue_pairs, posted_buffers, addresses, set_up_packets;
};

Footprint all_to_all(std::size_t ranks) {
  Random random(1);
  Network network(random, {});
  const Region source(network, kShare * 2 * kWave), target(network, kShare * 2 * kWave);
  const std::int64_t heap_before = test::usage().heap_bytes;
  const auto ours = std::make_unique<Node>(
      network, NodeConfig{.rails = kRails, .receive_depth = kReceiveDepth, .can_retransmit = true});
  Footprint footprint{};
  ours->transport.loses_packet = [&](wire::Kind kind) {
    footprint.set_up_packets += kind != wire::Kind::grant;
    return false;
  };

  for (std::size_t met = 1; met < ranks;) {
    std::list<Node> peers;
    std::list<Exchange> exchanges;
    for (; met < ranks && peers.size() < kWave; ++met) {
      Node& peer = peers.emplace_back(
          network, NodeConfig{.rails = kRails, .receive_depth = 4, .can_retransmit = true});
      exchanges.emplace_back(network, ours->engine, peer.engine, source, target, exchanges.size());
      exchanges.emplace_back(network, peer.engine, ours->engine, source, target, exchanges.size());
    }
    for (int step = 0; !exchanges.empty() || !network.quiet(); ++step) {
      require(step < 10'000, "a wave is stuck");
      network.step();
      exchanges.remove_if([](Exchange& exchange) { return exchange.advance(); });
    }
    while (ours->engine.progress()) continue;
  }

  require(ours->engine.peer_count() == ranks - 1, "a peer was dropped");
  footprint.heap_bytes = test::usage().heap_bytes - heap_before;
  footprint.addresses = ours->transport.addresses();
  for (unsigned rail = 0; rail < kRails; ++rail) {
    footprint.queue_pairs += ours->transport.nic(rail).endpoints.size();
    footprint.posted_buffers += network.posted_receives(ours->transport.nic(rail));
  }
  std::printf("[ FIGURE   ] %zu ranks: heap %" PRId64
              " KiB, %zu queue pairs, %zu posted buffers, "
              "%zu addresses, %zu set-up packets\n",
              ranks, footprint.heap_bytes / 1024, footprint.queue_pairs, footprint.posted_buffers,
              footprint.addresses, footprint.set_up_packets);
  return footprint;
}

TEST(Scale, OneRanksResourcesInAnAllToAllGrowAtMostLinearlyWithItsPeers) {
  constexpr std::size_t kFew = 256;
  const std::size_t ranks = parse_count(environment("SIM_RANKS")).value_or(1024);
  const Footprint few = all_to_all(kFew), many = all_to_all(ranks);
  EXPECT_EQ(many.queue_pairs, 3 * kRails);
  EXPECT_EQ(many.posted_buffers, kReceiveDepth * kRails);
  EXPECT_EQ(many.addresses, 2 * kRails * (ranks - 1));
  EXPECT_LE(many.set_up_packets, 2 * (ranks - 1));
  EXPECT_LE(many.heap_bytes / ranks, few.heap_bytes / kFew);
  EXPECT_LT(many.heap_bytes / ranks, 12'800);
}

}  // namespace
}  // namespace weft::sim
