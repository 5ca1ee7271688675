// Tests how many progress passes the engine runs, and how many packets its grants take.
#include "sim/two_workers.h"

namespace weft::sim {
namespace {

constexpr std::size_t kSmall = 8, kLarge = 4096;
constexpr unsigned kTimerPeriod = 32;  // The number of progress passes between two timer runs.

// Two connected workers whose transport is like TCP in that each post is costly. The receiver
// therefore holds grants back while the sender has eager credit, so that several share one packet.
class CostlyPosts : public TwoWorkers {
 protected:
  explicit CostlyPosts(bool costly = true, std::uint32_t senders_eager_max = 512)
      : TwoWorkers(
            {.eager_max = senders_eager_max, .can_retransmit = true, .sends_are_cheaper = true},
            {.receive_depth = 256,
             .backstop = true,
             .can_retransmit = true,
             .posts_are_costly = costly}) {
    connect();
    obtain_credit();
    b.transport.on_packet = [this](const engine::SendDesc& packet) {
      grant_packets += static_cast<wire::Kind>(packet.bytes.front()) == wire::Kind::grant;
    };
  }

  // Moves one message, with each end calling as NCCL would. Returns how many progress passes the
  // receiver ran.
  unsigned move(std::size_t size) {
    const std::uint32_t before = b.engine.passes();
    engine::Request *in = receive(kLarge), *out = nullptr;
    for (int step = 0; step < 1000 && !(b.engine.test(*in) && out && a->engine.test(*out));
         ++step) {
      if (!out) out = send(size);
      network.step();
      a->engine.progress();
    }
    require(out && in->pending == 0 && out->pending == 0 && in->sizes[0] == size, "it is stuck");
    b.engine.release(*in);
    a->engine.release(*out);
    return b.engine.passes() - before;
  }

  unsigned grant_packets = 0;
};

TEST_F(CostlyPosts, SmallMessagesShareAPacketOfGrants) {
  for (int message = 0; message < 40; ++message) move(kSmall);
  EXPECT_LE(grant_packets, 10U);
}

TEST_F(CostlyPosts, ALargeMessageAfterSmallOnesWaitsAtMostTwoTimerRunsAndTheNextDoesNotWait) {
  for (int small = 1; small <= 8; ++small) {
    for (int message = 0; message < small; ++message) move(kSmall);
    EXPECT_LT(move(kLarge), 3 * kTimerPeriod);
    EXPECT_LT(move(kLarge), kTimerPeriod);
  }
}

struct SenderThatNeverSpendsCredit : CostlyPosts {
  SenderThatNeverSpendsCredit() : CostlyPosts(true, 0) {}
};

TEST_F(SenderThatNeverSpendsCredit, WaitsForNoGrant) {
  for (int message = 0; message < 10; ++message) EXPECT_LT(move(kSmall), kTimerPeriod);
}

struct CheapPosts : CostlyPosts {
  CheapPosts() : CostlyPosts(false) {}
};

TEST_F(CheapPosts, NoGrantIsHeldBack) {
  for (int message = 0; message < 40; ++message) move(kSmall);
  EXPECT_EQ(grant_packets, 40U);
}

class ManyConnections : public TwoWorkers {
 protected:
  ManyConnections() : TwoWorkers({}, {.arrival_room = {.in_all = 700, .for_depth = 100}}) {}

  void wait_on(std::size_t connections) {
    while (waiting.size() < connections) {
      connect();
      waiting.push_back(receive(kSmall));
      ASSERT_TRUE(waiting.back()) << cause(*receiver);
    }
  }
  unsigned passes_in_ten_loops() {
    const auto test_all = [&] {
      for (engine::Request* request : waiting) b.engine.test(*request);
    };
    test_all();
    const std::uint32_t before = b.engine.passes();
    for (int round = 0; round < 10; ++round) test_all();
    return b.engine.passes() - before;
  }

  std::vector<engine::Request*> waiting;
};

TEST_F(ManyConnections, ShareOneProgressPassForEach64Tests) {
  wait_on(64);
  EXPECT_EQ(passes_in_ten_loops(), 10U);
  wait_on(650);
  EXPECT_EQ(passes_in_ten_loops(), 100U);
}

TEST_F(ManyConnections, EachGetAFirstReceiveUntilTheCompletionQueuesCouldOverrun) {
  wait_on(700);
  EXPECT_FALSE(receive(kSmall));
  EXPECT_EQ(cause(*receiver), "none") << "a second receive can wait";
  connect();
  EXPECT_FALSE(receive(kSmall));
  EXPECT_THAT(cause(*receiver), HasSubstr("more than 700 receive buffers are open at once"));
}

}  // namespace
}  // namespace weft::sim
