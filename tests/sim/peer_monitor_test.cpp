// Tests how dead, late and paused peers are told apart, on simulated time.
#include "sim/timed_workers.h"

namespace weft::sim {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::IsEmpty;

TEST_F(TimedWorkers, AReceiverGivesUpOnASilentSenderWithinTheTimeout) {
  connect();
  transfer(1000);
  ASSERT_NE(receive(1000), nullptr);
  pass(29s, {&b});
  EXPECT_EQ(cause(*receiver), "none");
  EXPECT_THAT(warnings, ElementsAre(AllOf(HasSubstr("waited 10 s"), HasSubstr("has stopped"))));
  pass(1s, {&b});
  EXPECT_THAT(cause(*receiver), HasSubstr("used to answer and has been silent for 30 s"));
  EXPECT_EQ(receiver->failure().value().blame, Blame::peer);
}

TEST_F(TimedWorkers, ASenderThatAwaitsAGrantGivesUpOnASilentReceiverWithinTheTimeout) {
  connect();
  ASSERT_EQ(send(1000), nullptr);
  pass(29s, {&*a});
  EXPECT_EQ(cause(*sender), "none");
  pass(1s, {&*a});
  EXPECT_THAT(cause(*sender), HasSubstr("silent for 30 s"));
}

TEST_F(TimedWorkers, ADeadPeerDoesNotHarmConnectionsToOtherPeers) {
  connect();
  Node third(network, {.rails = 2, .backstop = true});
  engine::Listener& third_listener = b.engine.listen();
  third.engine.connect(b.engine.handle(third_listener));
  pass(1s, {&b, &third});
  engine::Receiver* from_third = b.engine.accept(third_listener);
  const engine::Buffer nothing{};
  ASSERT_TRUE(from_third && b.engine.receive(*from_third, {&nothing, 1}));
  engine::Request* in = receive(1000);
  pass(40s);
  EXPECT_THAT(cause(*from_third), HasSubstr("silent"));
  ASSERT_NE(send(1000), nullptr);
  run_until_quiet();
  EXPECT_TRUE(b.engine.test(*in));
}

TEST_F(TimedWorkers, WithoutFailoverASilentRailEndsInAnErrorThatNamesIt) {
  connect();
  ASSERT_EQ(send(1000), nullptr);
  a->transport.stuck_rail = 1;
  pass(29s);
  EXPECT_EQ(cause(*sender), "none");
  pass(3s);
  EXPECT_THAT(cause(*sender), HasSubstr("alive, but rail 1 to it has been silent for 30 s"));
}

TEST_F(TimedWorkers, ADeadPeersErrorKeepsWhatTheProviderSaid) {
  connect();
  ASSERT_EQ(send(1000), nullptr);
  a->transport.stuck_rail = 0;
  a->transport.stuck_fault = {EIO, 9};
  pass(30s, {&*a});
  EXPECT_EQ(sender->failure().value().fault.provider_code, 9);
}

TEST_F(TimedWorkers, AcceptDoesNotWaitForEverOnAPeerThatDiedAfterItsConnectRequest) {
  start_connect();
  b.transport.refuses_packets = true;
  run_until_quiet();
  pass(29s, {&b});
  EXPECT_EQ(b.engine.accept(*listener), nullptr);
  pass(1s, {&b});
  receiver = b.engine.accept(*listener);
  ASSERT_NE(receiver, nullptr);
  EXPECT_THAT(cause(*receiver), HasSubstr("silent"));
}

TEST_F(TimedWorkers, AReceiverThatIsTenMinutesLateCausesOneWarningAndGetsItsData) {
  connect();
  ASSERT_EQ(send(1000), nullptr);
  pass(10min);
  EXPECT_THAT(warnings,
              ElementsAre(AllOf(HasSubstr("is alive"), HasSubstr("not posted its receive"))));
  transfer(1000);
  const Duration counted(a->counters.row_for(sender->peer.process).receiver_wait_ns);
  EXPECT_EQ(counted / 1s, 600) << "the wait is measured by the transport's clock";
}

TEST_F(TimedWorkers, ASenderThatIsTenMinutesLateCausesOneWarningAndDeliversItsData) {
  connect();
  engine::Request* in = receive(1000);
  pass(10min);
  EXPECT_THAT(warnings, ElementsAre(AllOf(HasSubstr("is alive"), HasSubstr("data has not come"))));
  ASSERT_NE(send(1000), nullptr);
  run_until_quiet();
  EXPECT_TRUE(b.engine.test(*in));
}

TEST_F(TimedWorkers, OnlyTheFirstSecondAndFourthOfSevenLongWaitsAreLogged) {
  connect();
  for (int i = 0; i < 7; ++i) {
    ASSERT_EQ(send(1000), nullptr);
    pass(11s);
    transfer(1000);
    pass(1s);
  }
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("waited"), HasSubstr("2 such"), HasSubstr("4 such")));
}

TEST_F(TimedWorkers, APauseOfTheWholeJobCausesNoFailureOrWarning) {
  connect();
  ASSERT_NE(receive(1000), nullptr);
  for (int i = 0; i < 5; ++i) {
    network.skip(1h);
    pass(500ms, {&b});
  }
  pass(2s);
  EXPECT_EQ(cause(*receiver), "none");
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(TimedWorkers, AnIdlePeerIsSentNothingAndCausesNoWarning) {
  connect();
  transfer(1000);
  pass(5min, {&*a});
  EXPECT_TRUE(network.quiet());
  EXPECT_THAT(warnings, IsEmpty());
  transfer(1000);
}

TEST_F(TimedWorkers, UnansweredConnectsAreReportedTogether) {
  for (int i = 0; i < 3; ++i) start_connect();
  pass(1min, {&*a});
  EXPECT_THAT(warnings,
              ElementsAre(AllOf(HasSubstr("3 connections"), HasSubstr("security group"))));
}

TEST_F(TimedWorkers, AStallWarningNamesAFullSendQueue) {
  connect();
  ASSERT_NE(receive(1000), nullptr);
  run_until_quiet();
  a->transport.refuses_writes = true;
  ASSERT_NE(send(1000), nullptr);
  pass(11s);
  EXPECT_THAT(warnings, testing::Contains(HasSubstr("local queue is full")));
}

TEST_F(TimedWorkers, AKeepaliveFromAnUnknownWorkerIsDropped) {
  connect();
  const wire::QueuedFrame keepalive =
      wire::encode(wire::Keepalive{.wants_answer = 1, .worker = wire::WorkerId{5}});
  network.inject(b.transport.id(0, engine::Role::control), wire::PacketImmediate{}.pack(),
                 keepalive);
  run_until_quiet();
  EXPECT_EQ(b.engine.dropped(), 1U);
}

struct WithFailover : TimedWorkers {
  WithFailover()
      : TimedWorkers(
            {.rails = 2, .timeouts = {30s, 10s}, .backstop = true, .can_retransmit = true}) {}
};

TEST_F(WithFailover, OneRailThatFailsOrLosesKeepalivesFailsNoConnection) {
  connect();
  for (const Fault fault : {Fault{EIO, 13}, Fault{}}) {
    ASSERT_EQ(send(1000), nullptr);
    a->transport.stuck_rail = 0;
    a->transport.stuck_fault = fault;
    pass(2min);
    a->transport.stuck_rail.reset();
    transfer(1000);
  }
}

struct WithoutBackstops : TimedWorkers {
  WithoutBackstops() : TimedWorkers({.rails = 2, .timeouts = {30s, 10s}}) {}
};

TEST_F(WithoutBackstops, ALatePeerCannotAnswerAndIsNotTakenForDead) {
  connect();
  ASSERT_EQ(send(1000), nullptr);
  pass(2min, {&*a});
  EXPECT_THAT(warnings, ElementsAre(testing::Not(HasSubstr("is alive"))));
  transfer(1000);
}

struct WithoutTimeouts : TimedWorkers {
  WithoutTimeouts() : TimedWorkers({.rails = 2, .backstop = true}) {}
};

TEST_F(WithoutTimeouts, ASilentPeerIsWaitedForWithNoErrorOrWarning) {
  connect();
  ASSERT_EQ(send(1000), nullptr);
  pass(10min, {&*a});
  EXPECT_THAT(warnings, IsEmpty());
  transfer(1000);
}

}  // namespace
}  // namespace weft::sim
