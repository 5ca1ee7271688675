// Tests the deregistration of a ring, to which its sender may be writing although no receive is
// open.
#include "sim/ring_fixture.h"

namespace weft::sim {
namespace {

struct DeregisteredRing : BoundRing {
  // The network throws if a write reaches the ring after this.
  void free_ring() {
    network.deregister_memory(destination.memory);
    for (unsigned step = 0; step < kSlots; ++step)
      network.forbid_writes(slot(destination, step).bytes);
  }
  // Does what deregMr does, with these workers running. Returns how long it waited for the sender.
  Duration retract_and_free(std::initializer_list<Node*> running) {
    const Time began = network.now();
    while (b.engine.retract_rings(*receiver, destination.memory)) {
      require(network.now() < began + 1s, "a retraction never ends");
      pass(step_time, running);
    }
    b.engine.withdraw(*receiver, &destination.memory);
    free_ring();
    return network.now() - began;
  }
  void expect_both_ends_to_fail() {
    pass(kRepeatTime);
    EXPECT_THAT(cause(*receiver), HasSubstr("ring of LL or LL128 buffers was deregistered"));
    EXPECT_NE(cause(*sender), "none");
  }
};

TEST_F(DeregisteredRing, StopsWritesThatAreOnTheirWay) {
  ASSERT_EQ(send_all(), 4U);
  b.engine.withdraw(*receiver, &destination.memory);
  free_ring();
  expect_both_ends_to_fail();
}

TEST_F(DeregisteredRing, IsFoundThroughAnotherConnectionOfAnIdleWorker) {
  b.engine.withdraw(destination.memory);
  free_ring();
  ASSERT_TRUE(send_next());
  expect_both_ends_to_fail();
}

TEST_F(DeregisteredRing, NeedsNoFenceOnceItsSenderHasClosed) {
  a->engine.close(*sender);
  run_until_quiet();
  b.engine.withdraw(*receiver, &destination.memory);
  b.engine.close(*receiver);
  EXPECT_EQ(network.fault_counts().reopened, 0U);
}

TEST_F(DeregisteredRing, NeedsNoFenceIfItsSenderAgreesToGiveItUp) {
  EXPECT_LT(retract_and_free({&*a, &b}), 50ms);
  EXPECT_EQ(network.fault_counts().reopened, 0U);
  EXPECT_FALSE(send_next());
}

TEST_F(DeregisteredRing, IsFencedAfterAShortWaitIfItsSenderDoesNotAnswer) {
  EXPECT_LT(retract_and_free({&b}), 110ms);
  ASSERT_TRUE(send_next());
  run_until_quiet();
  EXPECT_GT(network.fault_counts().reopened, 0U);
}

TEST_F(DeregisteredRing, IsFencedIfItsSenderHasAWriteOnItsWay) {
  a->transport.drops_writes_on = kAnyRail;
  ASSERT_TRUE(send_next());
  const std::uint16_t epoch = receiver->peer.table.ingress_epoch();
  retract_and_free({&*a, &b});
  EXPECT_NE(receiver->peer.table.ingress_epoch(), epoch);
}

TEST_F(BoundRing, IsNotHarmedByTheDeregistrationOfOtherMemory) {
  const Region other(network, kSmall);
  b.engine.withdraw(*receiver, &other.memory);
  b.engine.withdraw(other.memory);
  EXPECT_EQ(send_all(), 4U);
  run_until_quiet();
  take_early(4);
  EXPECT_EQ(network.fault_counts().reopened, 0U);
}

}  // namespace
}  // namespace weft::sim
