// Tests NICs whose admin commands stall or fail, and the barriers that must hold in spite of them.
#include <gmock/gmock.h>

#include "sim/failover_fixture.h"

namespace weft::sim {
namespace {

using Admin = Network::Nic::Admin;
using engine::Role;

class SickNic : public EfaFailover, public testing::WithParamInterface<Admin> {
 protected:
  // Holds rail 1's writes in the network, and sends a message, which must finish without them.
  void send_past_held_write() {
    a->transport.nic(1).drops_outgoing = true;
    start();
    finish();
    network.forbid_writes(destination.memory.bytes);
    std::ranges::fill(destination.memory.bytes, Region::kUntouched);
  }

  // Lets the held write go on. The network throws if it lands.
  void expect_no_late_write() {
    a->transport.nic(1).drops_outgoing = false;
    pass(100ms);
    EXPECT_THAT(destination.memory.bytes, testing::Each(Region::kUntouched));
  }
};

TEST_F(EfaFailover, ASenderThatCanCancelItsWritesNeedsNoFence) {
  const std::uint16_t epoch = sender->peer.ingress_epoch;
  const Network::Id other_egress = a->transport.id(0, Role::egress);
  b.transport.nic(1).drops_incoming = true;
  EXPECT_LT(stream(1s), 200ms);
  EXPECT_EQ(sender->peer.ingress_epoch, epoch);
  EXPECT_EQ(a->transport.id(0, Role::egress), other_egress);
}

TEST_P(SickNic, AtTheReceiverLetsNoWriteLandLate) {
  b.transport.nic(1).admin = GetParam();
  ask_for_fence();
  b.transport.nic(1).admin = Admin::healthy;
  stream(2s);
  ASSERT_EQ(rails_in_use(), 0b111U);
  b.transport.nic(1).admin = GetParam();
  send_past_held_write();
  expect_no_late_write();
}

TEST_P(SickNic, AtTheSenderLetsNoWriteLandLateEvenAfterLaterEndpointsHaveOpened) {
  a->transport.nic(1).admin = GetParam();
  a->transport.nic(1).ever_unfit = true;
  send_past_held_write();
  pass(1s);
  for (int opened = 0; opened < 4; ++opened) network.open_endpoint(b.transport.nic(1), 1);
  expect_no_late_write();
  EXPECT_EQ(rails_in_use(), 0b101U);
}

TEST_P(SickNic, AtBothEndsLeavesNoBarrierAndEndsInAnErrorThatSaysSo) {
  a->transport.nic(1).admin = b.transport.nic(1).admin = GetParam();
  a->transport.nic(1).drops_outgoing = true;
  start();
  step_time = 5ms;
  pass(29s);
  EXPECT_GT(in->pending, 0U);
  EXPECT_EQ(cause(*sender), "none");
  pass(2s);
  EXPECT_THAT(cause(*sender), HasSubstr("cannot be repeated safely"));
}

TEST_P(SickNic, FailsNoConnectionToANewPeer) {
  b.transport.nic(0).admin = GetParam();
  Node& third = other_peers.emplace_back(network, NodeConfig{.rails = 3, .can_retransmit = true});
  engine::Sender& newcomer = third.engine.connect(b.engine.handle(b.engine.listen()));
  pass(1s, {&*a, &b, &third});
  EXPECT_TRUE(third.engine.connected(newcomer));
  EXPECT_EQ(newcomer.peer.rails.usable(), 0b110U);
  EXPECT_EQ(rails_in_use(), 0b110U);
}

TEST_P(SickNic, KeepsAnAbortWaitingUntilTheSenderHasCancelledItsWrites) {
  a->transport.nic(1).drops_outgoing = true;
  start();
  b.transport.nic(1).admin = GetParam();
  b.engine.withdraw(*receiver, &destination.memory);
  pass(1s, {&b});
  EXPECT_TRUE(b.engine.withdrawal_incomplete());
  pass(1s);
  EXPECT_FALSE(b.engine.withdrawal_incomplete());
  network.forbid_writes(destination.memory.bytes);
  std::ranges::fill(destination.memory.bytes, Region::kUntouched);
  expect_no_late_write();
}

TEST_P(SickNic, KeepsNoAbortWaitingForASenderThatHasGone) {
  in = receive(kStriped);
  run_until_quiet();
  b.transport.nic(1).admin = GetParam();
  b.engine.withdraw(*receiver, &destination.memory);
  pass(100ms, {&b});
  ASSERT_TRUE(b.engine.withdrawal_incomplete());
  a.reset();
  pass(2s, {&b});
  EXPECT_FALSE(b.engine.withdrawal_incomplete());
}

INSTANTIATE_TEST_SUITE_P(EachWay, SickNic, testing::Values(Admin::stalled, Admin::fails_closes));

TEST_F(EfaFailover, AStallAtBothEndsThatPassesCostsNoConnection) {
  a->transport.nic(1).admin = b.transport.nic(1).admin = Admin::stalled;
  a->transport.nic(1).drops_outgoing = true;
  start();
  pass(3s);
  ASSERT_GT(in->pending, 0U);
  b.transport.nic(1).admin = Admin::healthy;
  finish();
}

TEST_F(EfaFailover, APausedSendersOldGrantReachesNoLaterEndpointAfterAnAbort) {
  in = receive(kStriped);
  run_until_quiet();
  const unsigned number = network.number_of_endpoint(b.transport.id(0, Role::ingress));
  b.engine.close(*receiver);
  network.forbid_writes(destination.memory.bytes);
  pass(10s, {&b});
  EXPECT_TRUE(b.transport.nic(0).numbers.contains(number));
  for (int opened = 0; opened < 4; ++opened) network.open_endpoint(b.transport.nic(0), 0);
  send(kStriped);
  pass(1s);
  EXPECT_EQ(b.engine.peer_count(), 0U);
}

TEST_F(EfaFailover, AWrongKeyFailsTheConnectionOnceNoFenceExplainsIt) {
  a->transport.write_fault = {EACCES};
  start();
  pass(100ms);
  EXPECT_EQ(sender->failure().value().fault.code, EACCES);
}

// A message has arrived in GPU memory over every rail, and then one of the receiver's NICs dies.
class FlushWithADeadNic : public EfaFailover {
 protected:
  explicit FlushWithADeadNic(bool gpu_flushes = true)
      : EfaFailover({.cancels = true, .gpu_flushes = gpu_flushes}) {
    destination = Region(network, kStriped, true);
    start();
    finish();
    b.transport.nic(1).dead = true;
    const engine::Buffer buffer = part(destination, kStriped);
    flush = b.engine.flush(*receiver, {&buffer, 1});
  }

  engine::Request* flush;
};

TEST_F(FlushWithADeadNic, ShowsTheGpuWhatThatNicHadWritten) {
  pass(100ms);
  ASSERT_TRUE(b.engine.test(*flush));
  EXPECT_EQ(network.take_visible(destination.memory.bytes), kStriped);
}

struct FlushWithADeadNicAndNoOtherMeans : FlushWithADeadNic {
  FlushWithADeadNicAndNoOtherMeans() : FlushWithADeadNic(false) { step_time = 5ms; }
};

TEST_F(FlushWithADeadNicAndNoOtherMeans, FinishesIfTheNicComesBack) {
  pass(20s);
  EXPECT_FALSE(b.engine.test(*flush));
  b.transport.nic(1).dead = false;
  pass(1s);
  ASSERT_TRUE(b.engine.test(*flush));
  EXPECT_EQ(network.take_visible(destination.memory.bytes), kStriped);
}

TEST_F(FlushWithADeadNicAndNoOtherMeans, EndsInAnErrorThatBlamesThisHost) {
  pass(31s);
  EXPECT_THAT(cause(*receiver), HasSubstr("flushing or copying"));
  EXPECT_EQ(receiver->failure().value().blame, Blame::system);
}

}  // namespace
}  // namespace weft::sim
