// Counts what trouble costs those that it does not concern: the frames for one failed NIC in a
// large job, the fences for one abort, and the send queue that a paused peer takes. The environment
// variable SIM_RANKS sets the size of the job.
#include <gmock/gmock.h>

#include <deque>

#include "common/quantity.h"
#include "common/text.h"
#include "engine/wire/parse.h"
#include "sim/failover_fixture.h"

namespace weft::sim {
namespace {

using Admin = Network::Nic::Admin;

constexpr unsigned kRails = 4;
constexpr std::size_t kMessage = 1024;  // A message of this size has a stripe on every rail.

// One connection, which carries one message each time that it is told to.
class Link {
 public:
  Link(Network& network, Node& from, Node& to, const Region& memory, std::size_t slot)
      : from_(from.engine),
        to_(to.engine),
        listener_(to_.listen()),
        sender_(from_.connect(to_.handle(listener_))),
        out_{memory.memory.bytes.subspan(2 * slot * kMessage, kMessage), 0, &memory.memory},
        in_{memory.memory.bytes.subspan((2 * slot + 1) * kMessage, kMessage), 0, &memory.memory} {
    network.expect_writes(in_.bytes);
  }

  void begin() { done_ = false; }
  // Posts the next message's receive early, so that the sender holds its grant.
  void post_receive() { receive_ = to_.receive(*receiver_, {&in_, 1}); }

  // Makes each end's next call, without a progress pass. True once the message has arrived.
  bool advance() {
    if (done_) return true;
    if (!receiver_ && !listener_.backlog.empty()) receiver_ = to_.accept(listener_);
    if (!receiver_ || sender_.connecting()) return false;
    require(!sender_.failure() && !receiver_->failure(), "a connection failed");
    if (!receive_) receive_ = to_.receive(*receiver_, {&in_, 1});
    if (!send_ && sender_.grants.oldest_with(0)) send_ = from_.send(sender_, out_);
    if (!send_ || send_->pending + receive_->pending > 0) return false;
    from_.release(*std::exchange(send_, nullptr));
    to_.release(*std::exchange(receive_, nullptr));
    return done_ = true;
  }

 private:
  Engine &from_, &to_;
  engine::Listener& listener_;
  engine::Sender& sender_;
  engine::Receiver* receiver_ = nullptr;
  const engine::Buffer out_, in_;
  engine::Request *send_ = nullptr, *receive_ = nullptr;
  bool done_ = false;
};

// The frames other than grants that have been sent.
struct Frames {
  std::size_t recovery = 0, keepalives = 0;  // Those to or from rank 0.
  std::size_t between_others = 0;
};

// Rank 0 exchanges messages with every other rank, and those also send to each other in a ring.
class LargeJob : public testing::Test {
 protected:
  LargeJob() {
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      Node& node = nodes.emplace_back(network, NodeConfig{.rails = kRails,
                                                          .receive_depth = rank == 0 ? 256U : 8U,
                                                          .arrival_room = {26624, 8192},
                                                          .timeouts = {30s, 0s, 1s},
                                                          .backstop = true,
                                                          .can_retransmit = true});
      node.transport.on_packet = [this, rank](const engine::SendDesc& out) { count(rank, out); };
    }
    for (std::size_t rank = 1; rank < ranks; ++rank) {
      links.emplace_back(network, nodes[0], nodes[rank], memory, links.size());
      links.emplace_back(network, nodes[rank], nodes[0], memory, links.size());
      links.emplace_back(network, nodes[rank], nodes[rank % (ranks - 1) + 1], memory, links.size());
    }
    exchange();
  }

  void count(std::size_t rank, const engine::SendDesc& out) {
    const Network::Id first_rank = nodes[0].transport.id(out.rail, engine::Role::control);
    const bool concerned = rank == 0 || out.destination == engine::AddressHandle{first_rank};
    const auto add = [&](const auto& frame, const auto&...) {
      if (frame.kind == wire::Kind::grant) return;
      const bool keepalive = frame.kind == wire::Kind::keepalive;
      if (keepalive && !concerned) return;  // The ranks of the ring are merely late.
      ++(!concerned ? frames.between_others : keepalive ? frames.keepalives : frames.recovery);
    };
    require(wire::parse(out.immediate, out.bytes, add), "a packet is malformed");
  }

  // Sends one message on each link of rank 0, and on the ring's if asked to. Time passes faster
  // while nothing completes.
  void exchange(bool with_ring = true) {
    for (std::size_t index = 0; index < links.size(); ++index) {
      if (with_ring || index % 3 != 2) links[index].begin();
    }
    const Time give_up = network.now() + 20s;
    for (unsigned idle = 0, settled = 0; settled < 50;) {
      require(network.now() < give_up, "an exchange never finishes");
      network.step();
      bool busy = false, done = true;
      for (Node& node : nodes) {
        for (int passes = 0; passes < 8 && node.engine.progress(); ++passes) busy = true;
        node.engine.run_timers();
      }
      for (Link& link : links) done &= link.advance();
      idle = busy ? 0 : idle + 1;
      if (done) {
        ++settled;
      } else if (idle > 8) {
        network.skip(25ms);
      }
    }
  }

  // Breaks one of rank 0's NICs, and gives the frames that the next two exchanges take.
  Frames cost_of_failure(Admin admin, bool ring_holds_grants = false) {
    for (std::size_t index = 2; ring_holds_grants && index < links.size(); index += 3)
      links[index].post_receive();
    frames = {};
    Network::Nic& nic = nodes[0].transport.nic(1);
    nic.drops_incoming = nic.drops_outgoing = nic.ever_unfit = true;
    nic.admin = admin;
    exchange(!ring_holds_grants);
    exchange();
    const auto each = [&](std::size_t total) { return static_cast<double>(total) / peers(); };
    std::printf(
        "[ FIGURE   ] %zu ranks, for each peer: %.2f recovery frames and %.2f keepalives with rank "
        "0, and %.2f frames with other ranks\n",
        ranks, each(frames.recovery), each(frames.keepalives), each(frames.between_others));
    return frames;
  }

  unsigned peers() const { return static_cast<unsigned>(ranks - 1); }

  const std::size_t ranks = parse_count(environment("SIM_RANKS")).value_or(64);
  Random random{1};
  Network network{random, {.queue_depth = 1024, .cancels = true}};
  const Region memory{network, 6 * kMessage* ranks};
  Frames frames;
  std::deque<Node> nodes;
  std::deque<Link> links;
};

TEST_F(LargeJob, ANicThatFallsSilentCostsFourFramesForEachPeerAndNoneBetweenOthers) {
  const Frames cost = cost_of_failure(Admin::healthy);
  EXPECT_GT(cost.recovery, 0U);
  EXPECT_LE(cost.recovery, 4 * peers());
  EXPECT_EQ(cost.between_others, 0U);
}

TEST_F(LargeJob, ASickNicCostsEightFramesForEachPeerAndOneAddressWithEachLaterGrant) {
  const Frames cost = cost_of_failure(Admin::stalled);
  EXPECT_GT(cost.recovery, 0U);
  EXPECT_LE(cost.recovery, 8 * peers());
  EXPECT_LE(cost.between_others, peers());
}

TEST_F(LargeJob, ASilentNicCostsOthersNothingEvenIfTheyHoldGrants) {
  EXPECT_EQ(cost_of_failure(Admin::healthy, true).between_others, 0U);
}

TEST_F(LargeJob, ASickNicCostsFourFramesOnEachOtherLinkThatHoldsAGrant) {
  EXPECT_LE(cost_of_failure(Admin::stalled, true).between_others, 4 * peers());
}

TEST_F(EfaFailover, AbortingManyIdleConnectionsTakesOneFenceWhileAnotherGoesOn) {
  engine::Sender* const busy_sender = sender;
  engine::Receiver* const busy_receiver = receiver;
  std::vector<engine::Receiver*> idle;
  for (int count = 0; count < 50; ++count) {
    connect();
    transfer(kStriped);
    receive(kStriped);
    idle.push_back(receiver);
  }
  sender = busy_sender;
  receiver = busy_receiver;
  const std::uint16_t epoch = sender->peer.ingress_epoch;
  for (engine::Receiver* one : idle) {
    b.engine.withdraw(*one, &destination.memory);
    b.engine.close(*one);
    EXPECT_LT(stream(1ms), 50ms);
  }
  EXPECT_EQ(sender->peer.ingress_epoch, static_cast<std::uint16_t>(epoch + 1));
}

TEST_F(EfaFailover, APeerThatTakesNoWritesLeavesTheOthersRoomInTheSendQueue) {
  Node& paused = other_peers.emplace_back(network, NodeConfig{.rails = 3, .can_retransmit = true});
  const engine::Buffer buffer = part(destination, kStriped);
  std::vector<engine::Sender*> senders;
  for (int count = 0; count < 16; ++count) {
    engine::Listener& its_listener = paused.engine.listen();
    senders.push_back(&a->engine.connect(paused.engine.handle(its_listener)));
    pass(20ms, {&*a, &paused});
    engine::Receiver* accepted = paused.engine.accept(its_listener);
    ASSERT_NE(accepted, nullptr);
    for (unsigned open = 0; open < kMaxReceives; ++open)
      paused.engine.receive(*accepted, {&buffer, 1});
  }
  pass(100ms, {&*a, &paused});
  for (unsigned rail = 0; rail < 3; ++rail) paused.transport.nic(rail).drops_incoming = true;
  for (engine::Sender* one : senders) {
    for (unsigned open = 0; open < kMaxReceives; ++open)
      ASSERT_NE(a->engine.send(*one, part(source, kStriped)), nullptr);
  }
  EXPECT_LT(stream(1s), 25ms);
}

}  // namespace
}  // namespace weft::sim
