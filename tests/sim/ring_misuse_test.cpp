// Tests callers that break the rules on which standing grants rest. Each must get an error, and no
// receive may be reported as done with the wrong bytes.
#include "sim/ring_fixture.h"

namespace weft::sim {
namespace {

struct MisusedRing : BoundRing {
  // `in` is the receive that was misused, or null if it was refused.
  void expect_error(engine::Request* in, const char* words) {
    run_until_quiet();
    EXPECT_FALSE(in && b.engine.test(*in));
    EXPECT_THAT(cause(*receiver), HasSubstr(words));
    EXPECT_TRUE(sender->is_over());
  }
  engine::Request* receive_marked(std::initializer_list<engine::Buffer> buffers) {
    return b.receive(*receiver, buffers, true);
  }
};

TEST_F(MisusedRing, AMessageFromAnotherSlotFailsTheReceiveThatIsPostedAfterIt) {
  ++send_step;
  ASSERT_TRUE(send_next());
  run_until_quiet();
  expect_error(receive_next(), "another LL or LL128 slot");
  EXPECT_THAT(slot(destination, 4).bytes, testing::Each(Region::kUntouched));
}

TEST_F(MisusedRing, AMessageFromAnotherSlotFailsTheReceiveThatWaitsForIt) {
  engine::Request* in = receive_next();
  ++send_step;
  ASSERT_TRUE(send_next());
  expect_error(in, "another LL or LL128 slot");
}

TEST_F(MisusedRing, AMessageFromAnotherSlotIsNoticedEvenIfAFenceDiscardsItsArrival) {
  engine::Request* in = receive_next();
  ++send_step;
  ASSERT_TRUE(send_next());
  land_unread();
  fence_and_discard_arrivals();
  expect_error(in, "another LL or LL128 slot");
}

TEST_F(MisusedRing, AMessageFromTheRingNeverLandsInABufferOutsideIt) {
  const Region other(network, kSmall);
  ASSERT_TRUE(send_next());
  run_until_quiet();
  const engine::Buffer buffer = part(other, kSmall);
  expect_error(b.receive(*receiver, {&buffer, 1}), "another LL or LL128 slot");
  EXPECT_THAT(other.memory.bytes, testing::Each(Region::kUntouched));
}

TEST_F(MisusedRing, AReceiveWithASecondTagDoesNotTakeAnEarlyMessage) {
  ASSERT_TRUE(send_next());
  run_until_quiet();
  engine::Buffer buffer = slot(destination, receive_step);
  buffer.tag = 1;
  expect_error(receive_marked({buffer}), "a second tag");
}

TEST_F(MisusedRing, ASendWithASecondTagGetsNoStandingGrant) {
  engine::Buffer buffer = slot(source, send_step, kSmall);
  buffer.tag = 1;
  EXPECT_FALSE(a->send(*sender, buffer));
}

TEST_F(MisusedRing, AGroupOfReceivesIsAnError) {
  expect_error(receive_marked({slot(destination, 4), slot(destination, 5)}), "a second tag");
}

TEST_F(MisusedRing, AReceiveThatStartsInsideASlotIsAnError) {
  engine::Buffer buffer = slot(destination, receive_step);
  buffer.bytes = buffer.bytes.subspan(kLine);
  expect_error(receive_marked({buffer}), "not for one whole slot");
}

TEST_F(MisusedRing, AReceiveThatSpansTwoSlotsIsAnError) {
  expect_error(receive_next(kSlotSize + 1), "not for one whole slot");
}

TEST_F(MisusedRing, AnEarlyMessageThatIsLargerThanItsReceiveIsAnError) {
  ASSERT_TRUE(send_next(101));
  run_until_quiet();
  expect_error(receive_next(100), "101 bytes met a receive buffer of 100");
}

TEST_F(MisusedRing, AMessageThatIsLargerThanItsWaitingReceiveIsAnError) {
  engine::Request* in = receive_next(100);
  ASSERT_TRUE(send_next(101));
  expect_error(in, "101 bytes met a receive buffer of 100");
}

TEST_F(MisusedRing, AMessageThatIsLargerThanASlotIsAnErrorAndIsNeverWritten) {
  engine::Request* in = receive_next();
  EXPECT_FALSE(send_next(kSlotSize + 1));
  pass(kRepeatTime);
  EXPECT_FALSE(send_next(kSlotSize + 1));
  run_until_quiet();
  EXPECT_THAT(cause(*sender), HasSubstr("1025 bytes met a receive buffer of 1024"));
  EXPECT_FALSE(b.engine.test(*in));
  EXPECT_THAT(slot(destination, 5).bytes, testing::Each(Region::kUntouched));
}

TEST_F(MisusedRing, ConsumingReceivesThatAreNotDoneIsAnError) {
  engine::Request* in = receive_next();
  receive_next();
  b.consume(*receiver);
  b.consume(*receiver);
  expect_error(in, "a receive that is not done");
}

}  // namespace
}  // namespace weft::sim
