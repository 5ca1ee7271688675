// Tests staged sends, which are written from a copy so that they can be reported as done at once.
#include "sim/ring_fixture.h"

namespace weft::sim {
namespace {

struct StagedSends : BoundRing {
  // Does what NCCL may do as soon as its sends are done: it overwrites its ring and deregisters it.
  void give_up_source() {
    release_sends();
    std::ranges::fill(source.memory.bytes, Region::kUntouched);
    a->engine.withdraw(*sender, &source.memory);
    network.deregister_memory(source.memory);
  }
};

TEST_F(StagedSends, AreDoneAtOnceAndNoLongerNeedTheCallersMemory) {
  ASSERT_EQ(send_all(), 4U);
  give_up_source();
  run_until_quiet();
  take_early(4);
}

TEST_F(StagedSends, ThatAreLostAreSentAgainFromTheirCopies) {
  a->transport.drops_writes_on = kAnyRail;
  ASSERT_TRUE(send_next());
  release_sends();
  a->transport.drops_writes_on = 0;
  // These must not take over the buffer that holds the first one's copy.
  ASSERT_EQ(send_all(), 3U);
  give_up_source();
  // A rail that answers probes and delivers nothing takes two seconds to go down.
  pass(3s);
  take_early(4);
}

TEST_F(StagedSends, KeepACloseWaitingUntilTheyHaveLanded) {
  a->transport.nic(1).drops_outgoing = true;
  ASSERT_EQ(send_all(), 4U);
  give_up_source();
  run_until_quiet();
  EXPECT_TRUE(sender->must_linger());
  pass(1s);
  EXPECT_FALSE(sender->must_linger());
  a->engine.close(*sender);
  run_until_quiet();
  take_early(4);
}

TEST_F(StagedSends, KeepACloseWaitingUntilARailThatCarriesOnlyProbesIsGivenUp) {
  a->transport.drops_writes_on = rail_bit(1);
  ASSERT_EQ(send_all(), 4U);
  give_up_source();
  while (sender->must_linger()) pass(10ms);
  a->engine.close(*sender);
  run_until_quiet();
  take_early(4);
}

TEST_F(StagedSends, KeepACloseWaitingEvenAfterALongWaitForTheReceiver) {
  ASSERT_EQ(send_all(), 4U);
  pass(5s);
  take_early(2);
  ASSERT_TRUE(send_next());
  release_sends();
  EXPECT_TRUE(sender->must_linger());
}

TEST_F(StagedSends, KeepNoCloseWaitingIfTheCallerAbortsWithARequestOpen) {
  a->transport.drops_writes_on = kAnyRail;
  ASSERT_TRUE(send_next());
  release_sends();
  ASSERT_TRUE(sender->must_linger());
  ASSERT_TRUE(send_next());
  EXPECT_FALSE(sender->must_linger());
}

TEST_F(StagedSends, KeepNoCloseWaitingForAReceiverThatHasAborted) {
  a->transport.drops_writes_on = kAnyRail;
  ASSERT_TRUE(send_next());
  give_up_source();
  b.engine.close(*receiver);
  run_until_quiet();
  EXPECT_FALSE(sender->must_linger());
}

TEST_F(StagedSends, KeepACloseWaitingForASilentReceiverOnlyForAboutASecond) {
  a->transport.nic(0).drops_outgoing = a->transport.nic(1).drops_outgoing = true;
  ASSERT_TRUE(send_next());
  give_up_source();
  pass(900ms, {&*a});
  EXPECT_TRUE(sender->must_linger());
  pass(700ms, {&*a});
  EXPECT_FALSE(sender->must_linger());
}

TEST_F(StagedSends, ThatTheProviderHasNotAcceptedAreNotDoneYet) {
  a->transport.refuses_writes = true;
  engine::Request* out = send_next();
  ASSERT_TRUE(out);
  EXPECT_FALSE(a->engine.test(*out));
  a->transport.refuses_writes = false;
  run_until_quiet();
  release_sends();
  take_early(1);
}

// One latency sample in eight is left unstaged, and a sample is due for one message in 31.
TEST_F(StagedSends, GiveTheirBuffersBackAndLeaveAFewSendsToBeTimed) {
  unsigned unstaged = 0;
  for (int message = 0; message < 2 * 8 * 31; ++message) {
    const engine::Request* out = send_next();
    ASSERT_TRUE(out);
    unstaged += !out->done();
    run_until_quiet();
    release_sends();
    take_early(1);
  }
  EXPECT_EQ(unstaged, 2U);
}

struct UnstagedSends : RingWorkers {
  UnstagedSends() : RingWorkers(config_with(&NodeConfig::stripe_min, {}), kLargeSlot) {}

  // Sends a message under a standing grant. True if it was done before it had left.
  bool is_staged(std::size_t size) {
    const engine::Request* out = send_next(size);
    require(out, "a send had no standing grant");
    const bool done = out->done();
    run_until_quiet();
    release_sends();
    take_early(1, size);
    return done;
  }

  static constexpr std::size_t kLargeSlot = 64 << 10;
};

TEST_F(UnstagedSends, AreThoseOfMoreThan16KiB) {
  open();
  EXPECT_TRUE(is_staged(16 << 10));
  EXPECT_FALSE(is_staged((16 << 10) + 1));
}

TEST_F(UnstagedSends, AreThoseFromGpuMemory) {
  source = Region(network, kSlots * kLargeSlot, true);
  open();
  EXPECT_FALSE(is_staged(kSmall));
}

TEST_F(UnstagedSends, AreThoseOfAWorkerWithNoBackstop) {
  a.emplace(network, config_with(&NodeConfig::backstop, false));
  open();
  EXPECT_FALSE(is_staged(kSmall));
}

}  // namespace
}  // namespace weft::sim
