// Tests grants that travel by mail: that a sender uses only one that is whole and is meant for its
// next message, and that packets make up for mail that is lost or cannot be sent.
#include "sim/mail_fixture.h"

namespace weft::sim {
namespace {

// A connection that has carried its first message, after which its grants may be mailed.
class MailedGrants : public MailWorkers {
 protected:
  static constexpr std::size_t kSize = 100;
  static constexpr unsigned kCells = wire::Mailbox::kGrants;

  explicit MailedGrants(const NodeConfig& config = usual_config()) : MailWorkers(config) {
    connect();
    carry(1);
  }

  // Sends the message for an open receive. The sender must have a grant for it, or eager credit.
  void fill(engine::Request* in) {
    std::ranges::generate(source.memory.bytes, [&] { return std::byte(random.below(256)); });
    engine::Request* out = send(kSize);
    require(in && out, "a send had no grant");
    run_until_quiet();
    require(b.engine.test(*in) && a->engine.test(*out) && in->sizes[0] == kSize &&
                std::ranges::equal(part(source, kSize).bytes, part(destination, kSize).bytes),
            "a message came to harm");
    b.engine.release(*in);
    a->engine.release(*out);
  }
  engine::Request* grant() {
    engine::Request* in = receive(kSize);
    run_until_quiet();
    return in;
  }
  void carry(unsigned messages) {
    for (; messages > 0; --messages) fill(grant());
  }
  std::uint64_t grants_in_packets() const { return receiver->counters.grants_in_packets; }
};

TEST_F(MailedGrants, ReplacePacketsAfterTheFirstMessage) {
  EXPECT_EQ(grants_in_packets(), 1U);
  carry(2 * kCells);
  EXPECT_EQ(grants_in_packets(), 1U);
}

TEST_F(MailedGrants, NeedNoProgressPassAtEitherEnd) {
  const std::uint32_t passes = a->engine.passes() + b.engine.passes();
  receive(kSize);
  while (!network.quiet()) network.step();
  EXPECT_NE(send(kSize), nullptr);
  EXPECT_EQ(a->engine.passes() + b.engine.passes(), passes);
}

TEST_F(MailedGrants, AreNotUsedUntilTheirLastByteHasLanded) {
  for (const unsigned earlier : {0U, kCells}) {
    carry(earlier);
    hold_mail();
    engine::Request* in = grant();
    stop_holding_mail();
    land_torn(held.back(), [&] { ASSERT_EQ(send(kSize), nullptr); });
    fill(in);
  }
}

TEST_F(MailedGrants, AreNotUsedAgainWhenTheirCellsComeRound) {
  carry(kCells + 1);
  EXPECT_EQ(send(kSize), nullptr);
}

TEST_F(MailedGrants, ThatAreLostAreRepeatedInAPacketOnce) {
  hold_mail();
  engine::Request* in = grant();
  EXPECT_EQ(send(kSize), nullptr);
  pass(kRepeatTime);
  EXPECT_EQ(grants_in_packets(), 2U);
  pass(2 * kRepeatTime);
  EXPECT_EQ(grants_in_packets(), 2U);
  fill(in);
}

TEST_F(MailedGrants, ThatAreRepeatedAlthoughTheyLandedCountOnce) {
  engine::Request* in = grant();
  pass(kRepeatTime);
  ASSERT_EQ(grants_in_packets(), 2U);
  fill(in);
  EXPECT_EQ(send(kSize), nullptr);
  carry(1);
}

TEST_F(MailedGrants, ThatLandLateOnANewerOneOnlyDelayIt) {
  hold_mail();
  engine::Request* in = grant();
  stop_holding_mail();
  pass(kRepeatTime);
  fill(in);
  carry(kCells - 1);
  in = grant();
  held.at(0).land();
  EXPECT_EQ(send(kSize), nullptr);
  pass(kRepeatTime);
  fill(in);
}

TEST_F(MailedGrants, ThatEndInAFaultAreRepeatedAtOnce) {
  b.transport.diverts_mail = [](std::span<const std::byte>, RemoteAddr) { return Fault{EIO}; };
  carry(1);
  EXPECT_EQ(grants_in_packets(), 2U);
}

TEST_F(MailedGrants, ThatAreStuckOnARailAreRepeatedWithinALivenessInterval) {
  b.transport.nic(0).drops_outgoing = true;
  // Mail takes the rails in turn, so one of these two grants is stuck.
  grant();
  grant();
  pass(engine::kLivenessInterval - 50ms);
  EXPECT_NE(send(kSize), nullptr);
  EXPECT_NE(send(kSize), nullptr);
}

TEST_F(MailedGrants, ThatTheProviderHasNoRoomForGoInPackets) {
  b.transport.refuses_mail = true;
  carry(3);
  EXPECT_EQ(grants_in_packets(), 4U);
  b.transport.refuses_mail = false;
  carry(3);
  EXPECT_EQ(grants_in_packets(), 4U);
}

TEST_F(MailedGrants, ThatWouldOverwriteUnusedOnesGoInPackets) {
  const std::vector<engine::Buffer> group(kMaxGroup, part(destination, kSize));
  std::vector<engine::Request*> receives(kCells / kMaxGroup + 1);
  for (engine::Request*& in : receives) in = b.receive(*receiver, group);
  run_until_quiet();
  EXPECT_EQ(grants_in_packets(), 1 + kMaxGroup);
  for (unsigned sent = 0; sent < kCells + kMaxGroup; ++sent) ASSERT_NE(send(kSize), nullptr);
  run_until_quiet();
  for (engine::Request* in : receives) EXPECT_TRUE(b.engine.test(*in));
}

TEST_F(MailedGrants, GiveWayToOnePacketAfterAFence) {
  ask_for_fence();
  carry(3);
  EXPECT_EQ(grants_in_packets(), 2U);
}

// One fence serves the abort of any connection whose sender has not been let write again since.
TEST_F(MailedGrants, ThatAreRepeatedAfterAFenceDoNotLetTheSenderWriteAgain) {
  grant();
  ask_for_fence();
  pass(kRepeatTime);
  ASSERT_EQ(grants_in_packets(), 2U);
  b.transport.refuses_packets = true;
  b.engine.withdraw(*receiver, &destination.memory);
  std::ranges::fill(destination.memory.bytes, Region::kUntouched);
  send(kSize);
  run_until_quiet();
  EXPECT_THAT(destination.memory.bytes, testing::Each(Region::kUntouched));
}

TEST_F(MailedGrants, ForAnEarlierOwnerOfTheMailboxAreIgnored) {
  carry(1);
  const RemoteAddr mailbox = sender->mailbox_address().start;
  a->engine.close(*sender);
  b.engine.close(*receiver);
  connect();
  ASSERT_EQ(sender->mailbox_address().start, mailbox);
  carry(1);
  // Every connection numbers its entries alike, so the old grant has the number of the next one.
  EXPECT_EQ(send(kSize), nullptr);
  carry(1);
}

TEST_F(MailedGrants, ThatAreTooSmallForTheirMessageFailBothEnds) {
  carry(1);
  grant();
  EXPECT_EQ(send(kSize + 1), nullptr);
  run_until_quiet();
  EXPECT_THAT(cause(*sender), HasSubstr("101 bytes met a receive buffer of 100"));
  EXPECT_NE(cause(*receiver), "none");
}

struct MailedGrantsAndEagerSends : MailedGrants {
  MailedGrantsAndEagerSends() : MailedGrants(config_with(&NodeConfig::eager_max, 512)) {}
};

TEST_F(MailedGrantsAndEagerSends, AGrantThatHasLandedIsPreferredToEagerCredit) {
  carry(4);
  EXPECT_EQ(sender->counters.eager, 0U);
}

TEST_F(MailedGrantsAndEagerSends, ALostGrantWhoseEntryAnEagerSendFillsHoldsUpNoLaterOne) {
  carry(1);
  hold_mail();
  carry(1);
  ASSERT_EQ(sender->counters.eager, 1U);
  stop_holding_mail();
  carry(1);
  EXPECT_EQ(sender->counters.eager, 1U);
}

TEST_F(MailWorkers, ASenderWithNoMemoryForAMailboxGetsItsGrantsInPackets) {
  a.emplace(network, config_with(&NodeConfig::refuses_optional_memory, true));
  connect();
  EXPECT_FALSE(sender->has_mailbox());
  for (int message = 0; message < 3; ++message) transfer(100);
  EXPECT_EQ(receiver->counters.grants_in_packets, 3U);
}

struct ReceiverWithNoMemoryForMail : MailWorkers {
  ReceiverWithNoMemoryForMail()
      : MailWorkers(config_with(&NodeConfig::refuses_optional_memory, true)) {}
};

TEST_F(ReceiverWithNoMemoryForMail, SendsItsGrantsInPackets) {
  a.emplace(network, usual_config());
  connect();
  EXPECT_TRUE(sender->has_mailbox());
  for (int message = 0; message < 3; ++message) transfer(100);
  EXPECT_EQ(receiver->counters.grants_in_packets, 3U);
}

}  // namespace
}  // namespace weft::sim
