// Tests rails that fail and come back, one situation at a time, on simulated time.
#include <list>

#include "sim/failover_fixture.h"

namespace weft::sim {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;

TEST_F(Failover, ASilentRailCostsOneShortPauseAndIsNamedInAWarning) {
  a->transport.nic(0).drops_outgoing = true;
  EXPECT_LT(stream(2s), 200ms);
  EXPECT_EQ(rails_in_use(), 0b110U);
  const auto names_it = AllOf(HasSubstr("lost rail 0"), HasSubstr("fallen silent"));
  EXPECT_THAT(warnings, ElementsAre(names_it, names_it));  // Each end logs one warning.
}

TEST_F(Failover, TransfersGoOnWhenOnlyOneRailIsLeft) {
  a->transport.nic(0).drops_incoming = b.transport.nic(1).drops_incoming = true;
  EXPECT_LT(stream(1s), 300ms);
  EXPECT_EQ(rails_in_use(), 0b100U);
}

TEST_F(Failover, ARailThatFlapsStaysDownForLongerEachTime) {
  const auto flap = [&] {
    a->transport.nic(1).drops_outgoing = true;
    stream(300ms);
    a->transport.nic(1).drops_outgoing = false;
    const Time restored = network.now();
    while (rails_in_use() != 0b111) require(network.now() < restored + 5s, "it never returns");
    return (network.now() - restored) / 1ms;
  };
  EXPECT_NEAR(flap(), 500, 200);
  EXPECT_NEAR(flap(), 1000, 200);
  EXPECT_NEAR(flap(), 2000, 200);
  pass(31s);
  EXPECT_NEAR(flap(), 500, 200);
  EXPECT_THAT(other_lines, Contains(HasSubstr("took back rail 1")));
}

TEST_F(Failover, ANicThatCouldNotOpenEndpointsIsUsedAgainOnceItCan) {
  b.transport.nic(2).dead = true;
  stream(1s);
  ASSERT_EQ(b.transport.missing(), 0b100U);
  b.transport.nic(2).dead = false;
  stream(2s);
  EXPECT_EQ(rails_in_use(), 0b111U);
}

TEST_F(Failover, APausedPeerLosesNoRail) {
  start();
  for (unsigned rail = 0; rail < 3; ++rail) b.transport.nic(rail).drops_outgoing = true;
  pass(5s, {&*a});
  for (unsigned rail = 0; rail < 3; ++rail) b.transport.nic(rail).drops_outgoing = false;
  finish();
  EXPECT_EQ(rails_in_use(), 0b111U);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Failover, ARailThatPassesOnlySmallPacketsIsMarkedDown) {
  a->transport.drops_writes_on = rail_bit(1);
  stream(100ms);
  EXPECT_THAT(warnings, ElementsAre(AllOf(HasSubstr("lost rail 1"), HasSubstr("but no data"))));
}

TEST_F(Failover, AnEagerPacketLeavesTheFastestRailIfThatCarriesOnlyProbes) {
  obtain_credit();
  // With these weights every attempt chooses rail 1, as long as that rail is up.
  sender->peer.rails.set_weights({16, 256, 16}, true);
  a->transport.fails_eager_on = rail_bit(1);
  out = send(8);
  in = receive(8);
  ASSERT_TRUE(out && in);
  for (const Time end = network.now() + 200ms; network.now() < end; pass(step_time))
    sender->peer.rails.on_success(1);  // Other packets keep getting through on that rail.
  EXPECT_TRUE(a->engine.test(*out) && b.engine.test(*in));
  EXPECT_THAT(warnings, ElementsAre(AllOf(HasSubstr("lost rail 1"), HasSubstr("but no data"))));
}

TEST_F(Failover, AFaultThatNoOtherRailWouldCureFailsAtOnce) {
  a->transport.write_fault = {EACCES};
  start();
  EXPECT_EQ(sender->failure().value().fault.code, EACCES);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Failover, ErrorsOnEveryRailEndInAnError) {
  a->transport.write_fault = {EIO, 13};
  start();
  step_time = 5ms;
  pass(29s);
  EXPECT_EQ(cause(*sender), "none");
  pass(2s);
  EXPECT_EQ(sender->failure().value().fault.provider_code, 13);
  EXPECT_TRUE(receiver->failure());
}

TEST_F(Failover, SilenceOnEveryRailIsReportedAsADeadPeer) {
  start();
  for (unsigned rail = 0; rail < 3; ++rail) b.transport.nic(rail).drops_incoming = true;
  step_time = 10ms;
  pass(31s);
  EXPECT_THAT(cause(*sender), HasSubstr("silent for 30 s"));
  EXPECT_THAT(cause(*receiver), HasSubstr("silent for 30 s"));
}

TEST_F(Failover, ASendNeedsNoAcknowledgementOnceItsReceiverHasClosed) {
  start();
  a->transport.nic(1).drops_incoming = true;
  while (!b.engine.test(*in)) pass(step_time);
  b.engine.close(*receiver);
  pass(5s);
  EXPECT_TRUE(a->engine.test(*out)) << cause(*sender);
}

TEST_F(Failover, AFenceIsRaisedOncePerEpochAndNeverForAnUnknownConnection) {
  wire::ArrivalQuery fence{
      .wants_fence = 1, .connection = receiver->id, .posted_in = sender->peer.ingress_epoch};
  inject_frame(b, fence);
  EXPECT_EQ(b.engine.dropped(), 1U);
  EXPECT_EQ(network.fault_counts().reopened, 0U);
  fence.nonce = receiver->short_nonce();
  inject_frame(b, fence);
  inject_frame(b, fence);
  EXPECT_EQ(network.fault_counts().reopened, 1U);
  EXPECT_EQ(rails_in_use(), 0b111U);
}

TEST_F(Failover, APlacementConfirmForMoreThanWasGrantedFailsTheConnection) {
  in = receive(100);
  run_until_quiet();
  ask_for_fence();
  inject_frame(b, wire::PlacementConfirm{.placed = 1,
                                         .connection = receiver->id,
                                         .nonce = receiver->short_nonce(),
                                         .entry = sender->grants.first_unseen_entry() - 1,
                                         .size = 101,
                                         .stripes = 1});
  EXPECT_THAT(cause(*receiver), HasSubstr("confirmed more"));
}

TEST_F(Failover, ABufferRegisteredOnOneRailWaitsForThatRailUntilThePeerTimeout) {
  source.memory.rails = rail_bit(0);
  a->transport.nic(0).drops_outgoing = true;
  start();
  step_time = 5ms;
  pass(20s);
  a->transport.nic(0).drops_outgoing = false;
  finish();
  a->transport.nic(0).drops_outgoing = true;
  start();
  pass(31s);
  EXPECT_THAT(cause(*sender), HasSubstr("no working rail"));
}

TEST_F(Failover, FencesAreSpacedOut) {
  for (const Time end = network.now() + 2s; network.now() < end; pass(step_time)) {
    ask_for_fence();
  }
  EXPECT_THAT(network.fault_counts().reopened, AllOf(testing::Ge(5U), testing::Le(10U)));
}

TEST_F(Failover, StoppedPeersCannotUseUpTheControlPackets) {
  for (int peers = 0; peers < 300; ++peers) {
    Node& gone = other_peers.emplace_back(network, NodeConfig{.rails = 3, .receive_depth = 1});
    for (unsigned rail = 0; rail < 3; ++rail) gone.transport.nic(rail).drops_incoming = true;
    for (int requests = 0; requests < 8; ++requests) {
      b.engine.connect(gone.engine.handle(gone.engine.listen()));
      b.engine.progress();
    }
  }
  EXPECT_LT(stream(1ms), 25ms);
}

struct LostPacket : Failover, testing::WithParamInterface<wire::Kind> {};

TEST_P(LostPacket, ThatWasAcknowledgedEndsInAnErrorAndNoHang) {
  a->transport.loses_packet =
      b.transport.loses_packet = [](wire::Kind kind) { return kind == GetParam(); };
  a->transport.nic(1).drops_outgoing = true;
  step_time = 5ms;
  start();
  pass(50s);
  EXPECT_THAT(cause(*sender) + cause(*receiver), HasSubstr("has been missing for 30 s"));
  EXPECT_TRUE(sender->failure() && receiver->failure());
}

INSTANTIATE_TEST_SUITE_P(EachFrame, LostPacket,
                         testing::Values(wire::Kind::grant, wire::Kind::arrival_query,
                                         wire::Kind::address_update, wire::Kind::arrival_report));

TEST_F(Failover, AnEagerPayloadThatIsAcknowledgedAndLostEndsInAnError) {
  obtain_credit();
  a->transport.loses_packet = [](wire::Kind kind) { return kind == wire::Kind::eager; };
  ASSERT_TRUE(send(8) && receive(8));
  step_time = 10ms;
  pass(50s);
  EXPECT_THAT(cause(*receiver), HasSubstr("has been missing for 30 s"));
}

TEST_F(Failover, ALateSenderIsNotMistakenForALostPacket) {
  in = receive(kStriped);
  step_time = 10ms;
  pass(3min);
  out = send(kStriped);
  finish();
}

struct Standby : Failover {
  Standby() : Failover(2, rail_bit(1)) {}
};

TEST_F(Standby, TakesOverAnEagerPacketThatTheOtherRailWillNotTakeAgain) {
  obtain_credit();
  a->transport.fails_eager_on = rail_bit(0);
  out = send(8);
  ASSERT_TRUE(out);
  a->transport.refuses_eager_on = rail_bit(0);
  for (const Time end = network.now() + 4s; network.now() < end; pass(step_time))
    sender->peer.rails.on_success(0);  // Other packets keep getting through on that rail.
  EXPECT_TRUE(a->engine.test(*out));
}

TEST_F(Standby, CarriesDataOnlyWhileTheOtherRailIsDown) {
  EXPECT_EQ(rails_in_use(), 0b01U);
  a->transport.nic(0).drops_outgoing = true;
  stream(1s);
  EXPECT_EQ(rails_in_use(), 0b10U);
  a->transport.nic(0).drops_outgoing = false;
  stream(1s);
  EXPECT_EQ(rails_in_use(), 0b01U);
}

}  // namespace
}  // namespace weft::sim
