// Tests standing grants when rails fail, mail is lost, or the receiver raises a fence.
#include "sim/ring_fixture.h"

namespace weft::sim {
namespace {

using RingFailover = BoundRing;

TEST_F(RingFailover, EarlyStripesThatARailLosesAreSentAgainBeforeTheirReceivesArePosted) {
  a->transport.nic(1).drops_outgoing = true;
  ASSERT_EQ(send_all(kSlotSize), 4U);
  pass(1s);
  release_sends();
  take_early(4, kSlotSize);
  // The network throws if one of the lost stripes lands now.
  for (unsigned step = 0; step < kSlots; ++step)
    network.forbid_writes(slot(destination, step).bytes);
  a->transport.nic(1).drops_outgoing = false;
  pass(100ms);
}

TEST_F(RingFailover, EarlyStripesThatOnlyLoseTheirAcknowledgementsAreNotSentAgain) {
  a->transport.nic(1).drops_incoming = true;
  const std::uint64_t before = sender->counters.bytes();
  ASSERT_EQ(send_all(kSlotSize), 4U);
  pass(1s);
  release_sends();
  EXPECT_EQ(sender->counters.bytes() - before, 4 * kSlotSize);
  take_early(4, kSlotSize);
}

TEST_F(RingFailover, EarlyMessagesWhoseArrivalsAFenceDiscardsAreConfirmed) {
  ASSERT_EQ(send_all(kSlotSize), 4U);
  land_unread();
  release_sends();
  fence_and_discard_arrivals();
  take_early(4, kSlotSize);
}

TEST_F(RingFailover, EarlyMessagesThatAFenceStopsAreSentAgain) {
  a->transport.nic(0).drops_outgoing = a->transport.nic(1).drops_outgoing = true;
  ASSERT_EQ(send_all(), 4U);
  ask_for_fence();
  a->transport.nic(0).drops_outgoing = a->transport.nic(1).drops_outgoing = false;
  pass(1s);
  take_early(4);
}

TEST_F(RingFailover, StandingGrantsResumeAfterAFence) {
  ask_for_fence();
  exchange(4);
  const std::uint64_t before = sender->counters.standing;
  exchange(kSlots);
  EXPECT_EQ(sender->counters.standing - before, kSlots);
}

TEST_F(RingFailover, ProgressFromAfterAFenceIsIgnoredUntilTheSenderKnowsOfThatFence) {
  b.transport.loses_packet = [](wire::Kind) { return true; };
  ask_for_fence();
  hold_mail();
  for (unsigned posted = 0; posted < kSlots; ++posted) receive_next();
  run_until_quiet();
  ASSERT_THAT(held, testing::Not(testing::IsEmpty()));
  for (const HeldMail& mail : held) mail.land();
  EXPECT_EQ(send_all(), 4U);
}

TEST_F(RingFailover, LostProgressIsMadeUpForByAGrantInAPacket) {
  hold_mail();
  exchange(4);
  receive_next();
  run_until_quiet();
  EXPECT_FALSE(send_next());
  pass(kRepeatTime);
  ASSERT_TRUE(send_next());
  run_until_quiet();
  finish_receive();
  stop_holding_mail();
  consume();
  exchange(kSlots);
  EXPECT_TRUE(send_next());
}

TEST_F(RingFailover, ProgressThatEndsInAFaultCostsNoWait) {
  b.transport.diverts_mail = [](std::span<const std::byte>, RemoteAddr) { return Fault{EIO}; };
  exchange(2 * kSlots);
  EXPECT_GT(receiver->counters.grants_in_packets, kSlots);
}

}  // namespace
}  // namespace weft::sim
