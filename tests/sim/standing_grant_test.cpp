// Tests standing grants on healthy rails: when a ring gets them, and how far they let its sender
// write.
#include "sim/ring_fixture.h"

namespace weft::sim {
namespace {

using StandingGrants = BoundRing;

TEST_F(StandingGrants, LetAMessageLandBeforeItsReceiveWhichIsThenDoneAtOnce) {
  for (const std::size_t size : {std::size_t{0}, std::size_t{1}, kSmall, kSlotSize}) {
    ASSERT_TRUE(send_next(size));
    run_until_quiet();
    take_early(1, size);
  }
}

TEST_F(StandingGrants, CostNoPacketAndOnlyOneMailForEveryTwoMessages) {
  const engine::Counters sent = sender->counters, received = receiver->counters;
  b.transport.diverts_mail = [&](std::span<const std::byte> bytes, RemoteAddr to) {
    held.push_back({{bytes.begin(), bytes.end()}, std::bit_cast<std::byte*>(to)});
    held.back().land();
    return Fault{};
  };
  exchange(80);
  EXPECT_EQ(sender->counters.standing - sent.standing, 80U);
  EXPECT_EQ(receiver->counters.grants_in_packets, received.grants_in_packets);
  EXPECT_EQ(held.size(), 40U);
}

TEST_F(StandingGrants, ReachFourMessagesBeyondThoseThatAreConsumed) {
  EXPECT_EQ(send_all(), 4U);
  pass(kRepeatTime);
  EXPECT_EQ(send_all(), 0U);
  take_early(2);
  EXPECT_EQ(send_all(), 2U);
}

TEST_F(StandingGrants, ReachEveryReceiveThatIsPosted) {
  for (int posted = 0; posted < 7; ++posted) receive_next();
  run_until_quiet();
  EXPECT_EQ(send_all(), 7U);
}

TEST_F(StandingGrants, FollowStepsThatSkipSlots) {
  const std::uint64_t before = sender->counters.standing;
  for (unsigned skipped = 0; skipped < kSlots; ++skipped) {
    skip_steps(skipped);
    exchange(1);
  }
  EXPECT_EQ(sender->counters.standing - before, kSlots);
}

TEST_F(StandingGrants, LeaveASlotAloneUntilItsLastMessageIsConsumed) {
  send_next();
  run_until_quiet();
  receive_next();
  finish_receive();
  skip_steps(kSlots - 1);
  pass(kRepeatTime);
  EXPECT_FALSE(send_next());
  consume();
  exchange(1);
}

TEST_F(StandingGrants, DoNotCoverAMessageFromOutsideTheRing) {
  const Region from(network, kSmall), to(network, kSmall);
  std::ranges::fill(from.memory.bytes, std::byte{1});
  EXPECT_FALSE(a->send(*sender, part(from, kSmall)));
  const engine::Buffer buffer = part(to, kSmall);
  network.expect_writes(buffer.bytes);
  engine::Request* in = b.receive(*receiver, {&buffer, 1});
  run_until_quiet();
  EXPECT_TRUE(a->send(*sender, part(from, kSmall)));
  EXPECT_TRUE(send_next());
  run_until_quiet();
  EXPECT_TRUE(b.engine.test(*in));
  EXPECT_THAT(to.memory.bytes, testing::Each(std::byte{1}));
  take_early(1);
}

// A standing write carries only five bits of its entry's number.
TEST_F(StandingGrants, ReachAtMostSixteenEntriesBeyondAnUnfilledOne) {
  const Region from(network, kSmall), to(network, kSmall);
  const engine::Buffer buffer = part(to, kSmall);
  network.expect_writes(buffer.bytes);
  for (int posted = 0; posted < 16; ++posted) b.receive(*receiver, {&buffer, 1});
  run_until_quiet();
  receive_next();
  run_until_quiet();
  a->transport.drops_writes_on = kAnyRail;
  for (int sent = 0; sent < 16; ++sent) ASSERT_TRUE(a->send(*sender, part(from, kSmall)));
  a->transport.drops_writes_on = 0;
  const std::uint64_t before = sender->counters.standing;
  ASSERT_TRUE(send_next());
  EXPECT_EQ(sender->counters.standing, before);
  run_until_quiet();
  finish_receive();
}

TEST_F(StandingGrants, AreNotExtendedByProgressThatHasOnlyPartlyLanded) {
  ASSERT_EQ(send_all(), 4U);
  run_until_quiet();
  hold_mail();
  take_early(2);
  land_torn(held.at(0), [&] { ASSERT_FALSE(send_next()); });
  EXPECT_EQ(send_all(), 2U);
}

TEST_F(StandingGrants, FollowTheNewestProgressIfOlderProgressLandsAfterIt) {
  ASSERT_EQ(send_all(), 4U);
  run_until_quiet();
  hold_mail();
  take_early(4);
  held.at(1).land();
  held.at(0).land();
  EXPECT_EQ(send_all(), 4U);
}

TEST_F(StandingGrants, ThatAnEarlierOwnerOfTheMailboxHadAreIgnored) {
  exchange(20);
  const RemoteAddr mailbox = sender->mailbox_address().start;
  a->engine.close(*sender);
  b.engine.close(*receiver);
  open();
  ASSERT_EQ(sender->mailbox_address().start, mailbox);
  EXPECT_EQ(send_all(), 4U);
}

TEST_F(StandingGrants, LetASenderFinishAndCloseLongBeforeItsReceivesArePosted) {
  ASSERT_EQ(send_all(), 4U);
  run_until_quiet();
  release_sends();
  a->engine.close(*sender);
  step_time = 100ms;
  pass(1min);
  take_early(4);
  EXPECT_EQ(cause(*receiver), "none");
}

TEST_F(RingWorkers, AFlushCoversAMessageThatLandedOnTheGpuBeforeItsReceive) {
  destination = Region(network, kSlots * kSlotSize, true);
  open();
  const engine::Buffer buffer = slot(destination, receive_step);
  b.engine.flush(*receiver, {&buffer, 1});
  run_until_quiet();
  send_next(kSlotSize);
  run_until_quiet();
  take_early(1, kSlotSize);
  engine::Request* flush = b.engine.flush(*receiver, {&buffer, 1});
  run_until_quiet();
  ASSERT_TRUE(flush && b.engine.test(*flush));
  EXPECT_EQ(network.take_visible(buffer.bytes), kSlotSize);
}

struct RingWithEagerCredit : RingWorkers {
  RingWithEagerCredit() : RingWorkers(config_with(&NodeConfig::eager_max, 512)) {
    // No credit is lent once there is a ring, so the first receives are not marked.
    marks_receives = false;
    open();
    marks_receives = true;
    exchange(5);
  }
};

// The sender would not learn which slot an eager message had been put into.
TEST_F(RingWithEagerCredit, AMessageFromABoundRingWaitsForItsStandingGrant) {
  ASSERT_TRUE(sender->grants.has_eager_credit());
  EXPECT_EQ(send_all(), 4U);
  EXPECT_EQ(sender->counters.eager, 0U);
}

struct NoStandingGrants : RingWorkers {
  using RingWorkers::RingWorkers;

  void expect_none() {
    open();
    exchange(kSlots);
    EXPECT_FALSE(send_next());
    EXPECT_EQ(sender->counters.standing, 0U);
  }
};

TEST_F(NoStandingGrants, ForReceivesThatAreNotMarked) {
  marks_receives = false;
  expect_none();
}

TEST_F(NoStandingGrants, ForACallerThatNeverReportsConsumption) {
  reports_consumption = false;
  expect_none();
}

TEST_F(NoStandingGrants, ForASenderWhoseRingHasAnotherSize) {
  source = Region(network, 2 * kSlots * kSlotSize);
  expect_none();
}

TEST_F(NoStandingGrants, ForARingThatOneRailHasNotRegistered) {
  destination = Region(network, kSlots * kSlotSize, false, rail_bit(0));
  expect_none();
}

TEST_F(NoStandingGrants, ForASenderThatHasSwitchedThemOff) {
  a.emplace(network, config_with(&NodeConfig::standing_grants, false));
  expect_none();
}

struct StandingGrantsSwitchedOff : NoStandingGrants {
  StandingGrantsSwitchedOff()
      : NoStandingGrants(config_with(&NodeConfig::standing_grants, false)) {}
};

TEST_F(StandingGrantsSwitchedOff, AtTheReceiverLeaveMailedGrants) {
  a.emplace(network, usual_config());
  expect_none();
  EXPECT_EQ(receiver->counters.grants_in_packets, 1U);
}

// The receiver's completion queues have room for the early arrivals of just one connection.
struct RoomForOneRing : NoStandingGrants {
  RoomForOneRing() : NoStandingGrants(config_with(&NodeConfig::arrival_room, {4096, 2048, 4})) {}
};

TEST_F(RoomForOneRing, ASecondConnectionGetsStandingGrantsOnlyOnceTheFirstHasClosed) {
  open();
  ASSERT_GT(sender->counters.standing, 0U);
  engine::Receiver& first = *receiver;
  a->engine.close(*sender);
  expect_none();
  b.engine.close(first);
  exchange(4);
  EXPECT_GT(sender->counters.standing, 0U);
}

}  // namespace
}  // namespace weft::sim
