// Rails that fail and return, one situation at a time, on simulated time.
#include <list>

#include "sim/watched.h"

namespace weft::sim {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;

class Failover : public Watched {
 protected:
  static constexpr std::size_t kStriped = 4096;

  explicit Failover(unsigned rails = 3, RailMask standby = 0)
      : Watched({.rails = rails,
                 .patience = {30s, 0s, 100ms},
                 .backstop = true,
                 .recovers = true,
                 .standby = standby}) {
    pace = 500us;
    connect();
    stream(100ms);
  }

  // Leaves a message on its way.
  void start() {
    std::ranges::generate(source.memory.bytes, [&] { return std::byte(random.below(256)); });
    in = receive(kStriped);
    for (out = nullptr; !out && !sender->failure(); pass(pace)) out = send(kStriped);
  }
  void finish() {
    for (const Time end = network.now() + 10s; in->pending + out->pending > 0; pass(pace))
      require(network.now() < end, "a message never finishes");
    require(b.engine.test(*in) && a->engine.test(*out) && in->sizes[0] == kStriped &&
                std::ranges::equal(source.memory.bytes, destination.memory.bytes),
            "a message came to harm");
    b.engine.release(*in);
    a->engine.release(*out);
  }
  // Returns the longest that a message took.
  Duration stream(Duration time) {
    Duration longest{};
    for (const Time end = network.now() + time; network.now() < end;) {
      const Time began = network.now();
      start();
      finish();
      longest = std::max(longest, network.now() - began);
    }
    return longest;
  }
  RailMask rails_in_use() {
    const engine::Counters before = sender->counters;
    stream(50ms);
    RailMask used = 0;
    for (unsigned rail = 0; rail < kMaxRails; ++rail) {
      if (sender->counters.rails[rail].bytes > before.rails[rail].bytes) used |= rail_bit(rail);
    }
    return used;
  }
  void tell(Node& node, const auto& frame) {
    network.inject(node.port.id(0, engine::Role::control), wire::PacketImmediate{}.pack(),
                   wire::encode(frame));
    settle();
  }

  std::list<Node> strangers;
  engine::Request *in = nullptr, *out = nullptr;
};

TEST_F(Failover, ASilentRailCostsOneShortPauseAndIsNamed) {
  a->port.nic(0).mute = true;
  EXPECT_LT(stream(2s), 200ms);
  EXPECT_EQ(rails_in_use(), 0b110U);
  const auto names_it = AllOf(HasSubstr("lost rail 0"), HasSubstr("fallen silent"));
  EXPECT_THAT(warnings, ElementsAre(names_it, names_it));  // One at each end.
}

TEST_F(Failover, ItHoldsDownToTheLastRail) {
  a->port.nic(0).deaf = b.port.nic(1).deaf = true;
  EXPECT_LT(stream(1s), 300ms);
  EXPECT_EQ(rails_in_use(), 0b100U);
}

TEST_F(Failover, ARailThatFlapsIsHeldOutForLongerEachTime) {
  const auto flap = [&] {
    a->port.nic(1).mute = true;
    stream(300ms);
    a->port.nic(1).mute = false;
    const Time mended = network.now();
    while (rails_in_use() != 0b111) require(network.now() < mended + 5s, "it never returns");
    return (network.now() - mended) / 1ms;
  };
  EXPECT_NEAR(flap(), 500, 200);
  EXPECT_NEAR(flap(), 1000, 200);
  EXPECT_NEAR(flap(), 2000, 200);
  pass(31s);
  EXPECT_NEAR(flap(), 500, 200);
  EXPECT_THAT(remarks, Contains(HasSubstr("took back rail 1")));
}

TEST_F(Failover, ANicThatCouldNotEvenOpenEndpointsIsTakenBack) {
  b.port.nic(2).dead = true;
  stream(1s);
  ASSERT_EQ(b.port.missing(), 0b100U);
  b.port.nic(2).dead = false;
  stream(2s);
  EXPECT_EQ(rails_in_use(), 0b111U);
}

TEST_F(Failover, APausedPeerLosesNoRail) {
  start();
  for (unsigned rail = 0; rail < 3; ++rail) b.port.nic(rail).mute = true;
  pass(5s, {&*a});
  for (unsigned rail = 0; rail < 3; ++rail) b.port.nic(rail).mute = false;
  finish();
  EXPECT_EQ(rails_in_use(), 0b111U);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Failover, ARailThatPassesOnlySmallPacketsIsTakenOut) {
  a->port.swallows_writes = rail_bit(1);
  stream(100ms);
  EXPECT_THAT(warnings, ElementsAre(AllOf(HasSubstr("lost rail 1"), HasSubstr("but no data"))));
}

TEST_F(Failover, AFaultThatNoOtherRailWouldCureFailsAtOnce) {
  a->port.write_fault = {EACCES};
  start();
  EXPECT_EQ(sender->failure().value().fault.code, EACCES);
  EXPECT_THAT(warnings, IsEmpty());
}

TEST_F(Failover, ErrorsOnEveryRailEndInAnError) {
  a->port.write_fault = {EIO, 13};
  start();
  pass(30s);
  EXPECT_EQ(sender->failure().value().fault.provider_code, 13);
  EXPECT_TRUE(receiver->failure());
}

TEST_F(Failover, SilenceOnEveryRailIsADeadPeer) {
  start();
  for (unsigned rail = 0; rail < 3; ++rail) b.port.nic(rail).deaf = true;
  pace = 10ms;
  pass(31s);
  EXPECT_THAT(cause(*sender), HasSubstr("silent for 30 s"));
  EXPECT_THAT(cause(*receiver), HasSubstr("silent for 30 s"));
}

TEST_F(Failover, ASendNeedsNoAcknowledgementOnceItsReceiverHasClosed) {
  start();
  a->port.nic(1).deaf = true;
  while (!b.engine.test(*in)) pass(pace);
  b.engine.close(*receiver);
  pass(5s);
  EXPECT_TRUE(a->engine.test(*out)) << cause(*sender);
}

TEST_F(Failover, AFenceIsRaisedOnceAndNeverForAStranger) {
  tell(b, wire::Fence{.worker = wire::WorkerId{5}});
  EXPECT_EQ(b.engine.dropped(), 1U);
  EXPECT_EQ(network.tally().reopened, 0U);
  const wire::Fence fence{.ingress_epoch = sender->link.ingress_epoch,
                          .worker = receiver->link.peer};
  tell(b, fence);
  tell(b, fence);
  EXPECT_EQ(network.tally().reopened, 1U);
  EXPECT_EQ(rails_in_use(), 0b111U);
}

TEST_F(Failover, AVouchForMoreThanWasGrantedIsRefused) {
  in = receive(100);
  settle();
  tell(b, wire::Fence{.ingress_epoch = sender->link.ingress_epoch, .worker = receiver->link.peer});
  tell(b, wire::Vouch{.placed = 1,
                      .connection = receiver->id,
                      .nonce = receiver->short_nonce(),
                      .entry = sender->grants.floor() - 1,
                      .size = 101,
                      .stripes = 1});
  EXPECT_THAT(cause(*receiver), HasSubstr("vouched for more"));
}

TEST_F(Failover, ABufferOnOneRailWaitsForItAWhile) {
  source.memory.rails = rail_bit(0);
  a->port.nic(0).mute = true;
  start();
  pass(2s);
  a->port.nic(0).mute = false;
  finish();
  a->port.nic(0).mute = true;
  start();
  pass(6s);
  EXPECT_THAT(cause(*sender), HasSubstr("no working rail"));
}

TEST_F(Failover, FencesAreSpacedOut) {
  for (const Time end = network.now() + 2s; network.now() < end; pass(pace)) {
    tell(b,
         wire::Fence{.ingress_epoch = sender->link.ingress_epoch, .worker = receiver->link.peer});
  }
  EXPECT_THAT(network.tally().reopened, AllOf(testing::Ge(5U), testing::Le(10U)));
}

TEST_F(Failover, PeersThatHaveStoppedLeavePacketsForTheOthers) {
  for (int peers = 0; peers < 300; ++peers) {
    Node& gone = strangers.emplace_back(network, Build{.rails = 3, .receive_depth = 1});
    for (unsigned rail = 0; rail < 3; ++rail) gone.port.nic(rail).deaf = true;
    for (int hellos = 0; hellos < 8; ++hellos) {
      b.engine.dial(gone.engine.handle(gone.engine.listen()));
      b.engine.sweep();
    }
  }
  EXPECT_LT(stream(1ms), 25ms);
}

struct LostPacket : Failover, testing::WithParamInterface<wire::Kind> {};

TEST_P(LostPacket, ThatWasAcknowledgedEndsInAnErrorAndNoHang) {
  a->port.loses_packet = b.port.loses_packet = [](wire::Kind kind) { return kind == GetParam(); };
  a->port.nic(1).mute = true;
  pace = 5ms;
  start();
  pass(50s);
  EXPECT_THAT(cause(*sender) + cause(*receiver), HasSubstr("has been missing for 30 s"));
  EXPECT_TRUE(sender->failure() && receiver->failure());
}

INSTANTIATE_TEST_SUITE_P(Of, LostPacket,
                         testing::Values(wire::Kind::grant, wire::Kind::fence, wire::Kind::moved,
                                         wire::Kind::seen, wire::Kind::report));

TEST_F(Failover, ALostEagerPayloadLikewise) {
  earn_credit();
  a->port.loses_packet = [](wire::Kind first_byte) { return first_byte == wire::Kind::eager; };
  source.memory.bytes[0] = static_cast<std::byte>(wire::Kind::eager);
  ASSERT_TRUE(send(8) && receive(8));
  pace = 10ms;
  pass(50s);
  EXPECT_THAT(cause(*receiver), HasSubstr("has been missing for 30 s"));
}

TEST_F(Failover, ButASenderThatIsOnlyLateIsWaitedFor) {
  in = receive(kStriped);
  pace = 10ms;
  pass(3min);
  out = send(kStriped);
  finish();
}

struct Standby : Failover {
  Standby() : Failover(2, rail_bit(1)) {}
};

TEST_F(Standby, CarriesDataOnlyWhileTheOtherRailIsOut) {
  EXPECT_EQ(rails_in_use(), 0b01U);
  a->port.nic(0).mute = true;
  stream(1s);
  EXPECT_EQ(rails_in_use(), 0b10U);
  a->port.nic(0).mute = false;
  stream(1s);
  EXPECT_EQ(rails_in_use(), 0b01U);
}

}  // namespace
}  // namespace weft::sim
