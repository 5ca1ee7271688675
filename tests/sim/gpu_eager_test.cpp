// Tests eager sends from GPU memory to GPU memory: when they happen, and that a NIC's failure at
// either end costs no byte.
#include "sim/timed_workers.h"

namespace weft::sim {
namespace {

using Admin = Network::Nic::Admin;

class GpuEager : public TimedWorkers {
 protected:
  static constexpr std::size_t kSize = 100;
  static constexpr std::byte kSent{7}, kReused{9};

  explicit GpuEager(unsigned rails = 4)
      : TimedWorkers({.rails = rails,
                      .timeouts = {30s, 0s, 100ms},
                      .backstop = true,
                      .can_retransmit = true,
                      .has_mailboxes = true,
                      .gathers = true},
                     {.cancels = true, .step = 1us}) {
    source = Region(network, 4096, true);
    destination = Region(network, 4096, true);
    step_time = 500us;
    connect();
    obtain_credit();
    std::ranges::fill(source.memory.bytes, kSent);
  }

  // Tries a send again and again, as NCCL does, for at most this long.
  engine::Request* send_within(Duration time) {
    for (const Time end = network.now() + time; network.now() < end; network.step()) {
      if (engine::Request* request = send(kSize)) return request;
    }
    return nullptr;
  }
  // Leaves a payload waiting at the receiver, and its send finished.
  void send_early() {
    engine::Request* out = send_within(1ms);
    require(out, "a message never went eagerly");
    run_until_quiet();
    require(a->engine.test(*out), "an eager send did not finish without its receive");
    a->engine.release(*out);
  }
  // Finishes a receive, and gives its buffer back to the caller, so that any later write to it is a
  // violation.
  void expect_message(engine::Request* in) {
    ASSERT_TRUE(in && b.engine.test(*in)) << cause(*receiver);
    EXPECT_EQ(in->sizes[0], kSize);
    const std::span bytes = destination.memory.bytes.first(kSize);
    EXPECT_THAT(bytes, testing::Each(kSent));
    b.engine.release(*in);
    network.forbid_writes(bytes);
    std::ranges::fill(bytes, Region::kUntouched);
  }
  void receive_and_expect(Duration time) {
    engine::Request* in = receive(kSize);
    run_until_quiet();
    pass(time);
    expect_message(in);
  }
  // Has a payload arrive on every rail, so that each route's addresses are inserted. A sick NIC
  // would otherwise show itself in that admin command, before any copy was posted on it.
  void use_every_route() {
    for (int message = 0; message < 4; ++message) {
      send_early();
      receive_and_expect({});
    }
  }
  static void cut(Network::Nic& nic, Admin admin) {
    nic.drops_outgoing = nic.drops_incoming = true;
    nic.admin = admin;
    nic.ever_unfit = admin != Admin::healthy;
  }
  static void uncut(Network::Nic& nic) { nic.drops_outgoing = nic.drops_incoming = false; }
  std::uint64_t copies_between_nics() const { return network.fault_counts().copies_between_nics; }
};

TEST_F(GpuEager, AMessageWaitsALittleForItsGrantAndThenGoesWithoutIt) {
  EXPECT_EQ(send_within(90us), nullptr);
  send_early();
  receive_and_expect({});
  EXPECT_EQ(network.fault_counts().gathered, 1U);
  EXPECT_EQ(copies_between_nics(), 1U);
}

TEST_F(GpuEager, MessagesGoAtOnceForAsLongAsTheReceiverIsLate) {
  for (int message = 0; message < 3; ++message) {
    engine::Request* out = message == 0 ? send_within(1ms) : send(kSize);
    run_until_quiet();
    ASSERT_TRUE(out && a->engine.test(*out));
    a->engine.release(*out);
    receive_and_expect({});
  }
  // This message's grant comes before its packet has completed, so it gains nothing.
  engine::Request *out = send(kSize), *in = receive(kSize);
  for (int step = 0; step < 100; ++step) network.step();
  run_until_quiet();
  expect_message(in);
  ASSERT_TRUE(out && a->engine.test(*out));
  EXPECT_EQ(send_within(90us), nullptr);
}

TEST_F(GpuEager, AMessageGoesAtOnceAfterTwoInARowHaveWaitedOverAHop) {
  const auto transfer_after_waiting = [&] {
    ASSERT_EQ(send_within(25us), nullptr);
    engine::Request *in = receive(kSize), *out = send_within(60us);
    run_until_quiet();
    expect_message(in);
    ASSERT_TRUE(out && a->engine.test(*out));
    a->engine.release(*out);
  };
  transfer_after_waiting();
  transfer(kSize);
  transfer_after_waiting();
  transfer_after_waiting();
  EXPECT_EQ(sender->counters.eager, 0U);
  EXPECT_TRUE(send(kSize));
}

TEST_F(GpuEager, AConnectionWithGroupedReceivesIsLentNoCredit) {
  connect();
  const std::array group{part(destination, kSize), part(destination, kSize)};
  network.expect_writes(group[0].bytes);
  for (int round = 0; round < 3; ++round) {
    engine::Request* in = b.receive(*receiver, group);
    run_until_quiet();
    ASSERT_TRUE(send(kSize) && send(kSize));
    run_until_quiet();
    ASSERT_TRUE(b.engine.test(*in));
  }
  EXPECT_FALSE(sender->grants.has_eager_credit());
}

TEST_F(GpuEager, TheCopyFillsItsReceiveOnArrivalWithoutWaitingToComplete) {
  send_early();
  engine::Request* in = receive(kSize);
  // The sending NIC's completion is never read.
  while (!in->done()) {
    network.step();
    for (unsigned rail = 0; rail < 4; ++rail) {
      std::erase_if(b.transport.nic(rail).completions, [](const Network::Unread& unread) {
        const engine::Operation* operation = unread.completion.operation;
        return operation && operation->kind == engine::Operation::Kind::ingress_op;
      });
    }
    b.engine.progress();
    ASSERT_LT(network.now().time_since_epoch(), 1s);
  }
  expect_message(in);
}

TEST_F(GpuEager, NicsThatCannotReachEachOtherAreNotSoonTriedAgain) {
  b.transport.drops_copies_between_nics = true;
  for (int message = 0; message < 20 && sender->grants.has_eager_credit(); ++message) {
    send_early();
    receive_and_expect(1s);
  }
  EXPECT_FALSE(sender->grants.has_eager_credit());
  EXPECT_EQ(network.fault_counts().reopened, 2U);
  pass(40s);
  transfer(kSize);
  transfer(kSize);
  EXPECT_FALSE(sender->grants.has_eager_credit());
}

TEST_F(GpuEager, DeregisteringTheSourceOfAPacketInFlightStopsItsNic) {
  ASSERT_TRUE(send_within(1ms));
  a->engine.withdraw(source.memory);
  network.deregister_memory(source.memory);
  EXPECT_THAT(cause(*sender), HasSubstr("deregistered"));
}

class GpuEagerWithAFailedNic : public GpuEager,
                               public testing::WithParamInterface<std::tuple<unsigned, Admin>> {
 protected:
  static unsigned rail() { return std::get<unsigned>(GetParam()); }
  static Admin admin() { return std::get<Admin>(GetParam()); }

  // Starts an eager send whose packet is stuck on the test's rail.
  engine::Request* send_on_cut_rail() {
    for (int tries = 0; tries < 8; ++tries) {
      const std::uint64_t before = sender->counters.rails[rail()].transfers;
      engine::Request* out = send_within(1ms);
      require(out, "a message never went eagerly");
      if (sender->counters.rails[rail()].transfers > before) {
        cut(a->transport.nic(rail()), admin());
        return out;
      }
      receive_and_expect({});
      require(a->engine.test(*out), "a send did not finish");
      a->engine.release(*out);
    }
    throw Violation("no packet took the rail");
  }
};
INSTANTIATE_TEST_SUITE_P(OnEachRail, GpuEagerWithAFailedNic,
                         testing::Combine(testing::Range(0U, 4U),
                                          testing::Values(Admin::healthy, Admin::stalled,
                                                          Admin::fails_closes)));

// The payloads arrive on every rail, so the failed NIC is the source or the target of some copy.
TEST_P(GpuEagerWithAFailedNic, ACopyIsRepeatedAndTheFirstNeverLands) {
  use_every_route();
  for (int message = 0; message < 4; ++message) send_early();
  step_time = 10us;
  for (int message = 0; message < 4; ++message) {
    cut(b.transport.nic(rail()), admin());
    engine::Request* in = receive(kSize);
    for (const Time end = network.now() + 1s; !in->done() && network.now() < end;) pass(step_time);
    expect_message(in);
    uncut(b.transport.nic(rail()));
    pass(5ms);
  }
  EXPECT_GT(copies_between_nics(), 8U);
  EXPECT_THAT(destination.memory.bytes.first(kSize), testing::Each(Region::kUntouched));
  EXPECT_EQ(cause(*receiver), "none");
}

TEST_P(GpuEagerWithAFailedNic, NoCopyLandsOnceAnAbortHasFinished) {
  use_every_route();
  for (int message = 0; message < 4; ++message) send_early();
  cut(b.transport.nic(rail()), admin());
  for (int message = 0; message < 4; ++message) receive(kSize);
  b.engine.withdraw(destination.memory);
  uncut(b.transport.nic(rail()));
  for (step_time = 10us; b.engine.withdrawal_incomplete();) pass(step_time);
  network.forbid_writes(destination.memory.bytes.first(kSize));
  std::ranges::fill(destination.memory.bytes, Region::kUntouched);
  pass(10ms);
  EXPECT_THAT(destination.memory.bytes.first(kSize), testing::Each(Region::kUntouched));
}

TEST_P(GpuEagerWithAFailedNic, ASendIsNotDoneWhileALatePacketCouldStillBeTakenForIt) {
  engine::Request* out = send_on_cut_rail();
  pass(1s, {&*a});
  EXPECT_FALSE(a->engine.test(*out));
  pass(100ms);
  ASSERT_TRUE(a->engine.test(*out));
  a->engine.release(*out);
  std::ranges::fill(source.memory.bytes, kReused);
  uncut(a->transport.nic(rail()));
  pass(100ms);
  receive_and_expect(1s);
}

TEST_P(GpuEagerWithAFailedNic, AnAnswerThatIsLostIsAskedForAgain) {
  engine::Request* out = send_on_cut_rail();
  b.transport.loses_packet = [](wire::Kind kind) { return kind == wire::Kind::eager_ack; };
  pass(1s);
  EXPECT_FALSE(a->engine.test(*out));
  b.transport.loses_packet = nullptr;
  pass(1s);
  EXPECT_TRUE(a->engine.test(*out));
}

TEST_P(GpuEagerWithAFailedNic, ALatePacketNeverTakesTheFrameOfALaterMessage) {
  engine::Request* out = send_on_cut_rail();
  sender->peer.barriers.request_cancel(rail_bit(rail()));
  pass(2s);
  ASSERT_TRUE(a->engine.test(*out));
  a->engine.release(*out);
  receive_and_expect(1s);
  const std::uint64_t received = receiver->counters.messages;
  // A message that the provider refuses has still had its frame written into a packet.
  a->transport.refuses_packets = true;
  ASSERT_EQ(send_within(1ms), nullptr);
  uncut(a->transport.nic(rail()));
  pass(10ms);
  EXPECT_EQ(receiver->counters.messages, received);
}

struct GpuEagerOnTwoRails : GpuEager {
  GpuEagerOnTwoRails() : GpuEager(2) {}
};

TEST_F(GpuEagerOnTwoRails, TheNicThatIsLeftCopiesAloneAndNoMoreCreditIsLent) {
  use_every_route();
  send_early();
  cut(b.transport.nic(1), Admin::stalled);
  receive_and_expect(1s);
  for (int message = 0; message < 8 && sender->grants.has_eager_credit(); ++message) {
    engine::Request* out = send_within(1ms);
    receive_and_expect(1s);
    ASSERT_TRUE(out && a->engine.test(*out));
    a->engine.release(*out);
  }
  EXPECT_FALSE(sender->grants.has_eager_credit());
  EXPECT_EQ(copies_between_nics(), 5U);
}

TEST_F(GpuEagerOnTwoRails, ACopyThatNeitherNicCanStopEndsInAnErrorThatBlamesThisHost) {
  use_every_route();
  send_early();
  cut(b.transport.nic(0), Admin::stalled);
  cut(b.transport.nic(1), Admin::stalled);
  engine::Request* in = receive(kSize);
  step_time = 5ms;
  pass(32s);
  EXPECT_FALSE(b.engine.test(*in));
  ASSERT_TRUE(receiver->failure());
  EXPECT_EQ(receiver->failure().value().blame, Blame::system) << cause(*receiver);
}

TEST_F(GpuEagerOnTwoRails, ARailThatIsDownIsNotTriedForCopies) {
  use_every_route();
  cut(b.transport.nic(1), Admin::healthy);
  for (int message = 0; message < 40; ++message) {
    engine::Request* out = send_within(1ms);
    engine::Request* in = receive(kSize);
    pass(1s);
    if (!out) out = send(kSize);
    pass(1s);
    expect_message(in);
    ASSERT_TRUE(out && a->engine.test(*out));
    a->engine.release(*out);
  }
  EXPECT_LE(copies_between_nics(), 5U);
}

}  // namespace
}  // namespace weft::sim
