// Tests the one rule for time: a wait ends in an error when the peer is known to be gone, or when a
// fault has kept it from advancing for the peer timeout, and at no other time.
#include <gmock/gmock.h>

#include "sim/failover_fixture.h"

namespace weft::sim {
namespace {

// A network on which blocked operations end in faults, as on EFA, or wait for ever, as on TCP.
class TimeRule : public Failover, public testing::WithParamInterface<bool> {
 protected:
  TimeRule() : Failover(3, 0, {.times_out = GetParam(), .cancels = GetParam()}) {}

  static void for_each_nic(Node& node, auto change) {
    for (unsigned rail = 0; rail < 3; ++rail) change(node.transport.nic(rail));
  }

  // Lets `time` pass in long steps, and then goes back to steps that are short enough to stream in.
  void wait(Duration time, std::initializer_list<Node*> running) {
    const Duration usual = std::exchange(step_time, 5ms);
    pass(time, running);
    step_time = usual;
  }
  void wait(Duration time) { wait(time, {&*a, &b}); }
};

TEST_P(TimeRule, AnOutageOfEveryNicThatEndsInTimeCostsNoConnection) {
  for (Node* node : {&*a, &b}) {
    start();
    for_each_nic(*node, [](auto& nic) { nic.drops_incoming = nic.drops_outgoing = true; });
    wait(27s);
    for_each_nic(*node, [](auto& nic) { nic.drops_incoming = nic.drops_outgoing = false; });
    finish();
  }
  stream(3s);
  EXPECT_EQ(rails_in_use(), 0b111U);
}

TEST_P(TimeRule, AWorkerWhoseNicsHaveAllBeenDeadWorksAgainAfterwards) {
  start();
  for_each_nic(*a, [](auto& nic) { nic.dead = nic.ever_unfit = true; });
  wait(20s);
  for_each_nic(*a, [](auto& nic) { nic.dead = false; });
  finish();
  EXPECT_FALSE(a->engine.failed());
}

TEST_P(TimeRule, NicsThatCannotOpenEndpointsEndInAnErrorThatBlamesThisHost) {
  b.transport.reopen_fault = {EMFILE};
  ask_for_fence();
  ASSERT_NE(receive(kStriped), nullptr);
  wait(31s);
  EXPECT_THAT(cause(*receiver), HasSubstr("no NIC of this host"));
  EXPECT_EQ(receiver->failure().value().blame, Blame::system);
}

TEST_P(TimeRule, APauseJustAfterAFenceIsNotTakenForDeath) {
  engine::Receiver* const innocent = receiver;
  engine::Sender* const its_sender = sender;
  connect();
  const Region aborted(network, 100);
  const engine::Buffer buffer = part(aborted, 100);
  b.engine.receive(*receiver, {&buffer, 1});
  engine::Receiver* const aborting = std::exchange(receiver, innocent);
  sender = its_sender;
  start();
  b.engine.withdraw(*aborting, &aborted.memory);
  wait(25s, {&*a});
  finish();
}

TEST_P(TimeRule, DataThatCannotPassWhileKeepalivesDoEndsInAnErrorAtBothEnds) {
  a->transport.drops_writes_on = kAnyRail;
  start();
  wait(29s);
  EXPECT_EQ(cause(*sender), "none");
  wait(2s);
  EXPECT_THAT(cause(*sender), HasSubstr("our data has not reached it for 30 s"));
  EXPECT_THAT(sender->failure().value().remedy, HasSubstr("MTU"));
  EXPECT_THAT(cause(*receiver), HasSubstr("its data does not reach us"));
}

TEST_P(TimeRule, GrantsThatCannotPassWhileKeepalivesDoEndInAnErrorAtBothEnds) {
  b.transport.longest_packet = sizeof(wire::Keepalive);
  ASSERT_NE(receive(kStriped), nullptr);
  ASSERT_EQ(send(kStriped), nullptr);
  wait(31s);
  EXPECT_THAT(cause(*receiver), HasSubstr("control packets have not reached it for 30 s"));
  wait(31s);
  EXPECT_TRUE(sender->failure());
}

TEST_P(TimeRule, APeerThatIsKnownToBeGoneIsNotWaitedFor) {
  a.reset();
  in = receive(kStriped);
  wait(4s, {&b});
  EXPECT_FALSE(b.engine.test(*in));
  EXPECT_THAT(cause(*receiver), HasSubstr("no longer exist"));
}

TEST_F(TimedWorkers, WithoutFailoverAWriteThatCompletesAndNeverArrivesEndsInAnError) {
  connect();
  ASSERT_NE(receive(1000), nullptr);
  run_until_quiet();
  a->transport.loses_writes = true;
  ASSERT_NE(send(1000), nullptr);
  pass(46s);
  EXPECT_THAT(cause(*receiver), HasSubstr("has been missing for 30 s"));
  EXPECT_THAT(receiver->failure().value().remedy, HasSubstr("MTU"));
}

struct WithEveryTimeoutOff : TimedWorkers {
  WithEveryTimeoutOff() : TimedWorkers({.rails = 2}) {}
};

TEST_F(WithEveryTimeoutOff, AWaitingReceiverStillLearnsThatItsPeerHasGone) {
  connect();
  engine::Request* in = receive(1000);
  pass(1min);
  a.reset();
  pass(70s, {&b});
  EXPECT_FALSE(b.engine.test(*in));
  EXPECT_THAT(cause(*receiver), HasSubstr("no longer exist"));
}

TEST_P(TimeRule, AConnectionThatOpensJustAfterAnotherTimedOutGetsTheWholeTimeout) {
  b.transport.refuses_packets = true;
  ASSERT_NE(receive(kStriped), nullptr);
  while (!receiver->failure()) wait(5ms, {&b});
  start_connect();
  wait(5s);
  b.transport.refuses_packets = false;
  wait(5s);
  engine::Receiver* fresh = b.engine.accept(*listener);
  ASSERT_NE(fresh, nullptr);
  EXPECT_EQ(cause(*fresh), "none");
}

TEST_P(TimeRule, APauseOfOurOwnExpiresNoConnect) {
  engine::Sender& connecting = start_connect();
  a->engine.run_timers();
  network.skip(2h);
  a->engine.run_timers();
  wait(1s);
  EXPECT_TRUE(a->engine.connected(connecting));
  EXPECT_EQ(cause(connecting), "none");
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutFaults, TimeRule, testing::Bool());

}  // namespace
}  // namespace weft::sim
