// Tests set-up, close and bad input, one situation at a time, on simulated time.
#include "sim/two_workers.h"

namespace weft::sim {
namespace {

TEST_F(TwoWorkers, ConnectGivesUpOnASilentPeerAtItsDeadline) {
  engine::Sender& connecting = start_connect();
  const auto wait = [&](Duration time) {
    network.skip(time);
    for (int call = 0; call < 100; ++call) EXPECT_FALSE(a->engine.connected(connecting));
  };
  wait(0s);
  for (int second = 1; second < kConnectTimeout.count(); ++second) wait(1s);
  wait(999ms);
  EXPECT_EQ(cause(connecting), "none");
  wait(1ms);
  EXPECT_THAT(cause(connecting), HasSubstr("did not answer on any rail within 5 s"));
}

TEST_F(TwoWorkers, AClosedListenerRejectsAConnectRequest) {
  engine::Sender& connecting = start_connect();
  b.engine.close(*listener);
  run_until_quiet();
  EXPECT_THAT(cause(connecting), HasSubstr("no longer listening"));
}

TEST_F(TwoWorkers, ClosingAListenerEndsTheConnectionsThatItHadNotAccepted) {
  sender = &start_connect();
  run_until_quiet();
  ASSERT_TRUE(a->engine.connected(*sender));
  b.engine.close(*listener);
  run_until_quiet();
  EXPECT_EQ(send(8), nullptr);
  EXPECT_THAT(cause(*sender), HasSubstr("aborted"));
  EXPECT_EQ(b.engine.peer_count(), 0U);
}

TEST_F(TwoWorkers, APeerOnAnotherNetworkIsRefusedByName) {
  wire::Handle handle = b.engine.handle(b.engine.listen());
  handle.family = wire::to_field<wire::Family>("tcp6");
  EXPECT_THAT([&] { a->engine.connect(handle); },
              testing::ThrowsMessage<SetupError>(HasSubstr("uses the network tcp6")));
}

TEST_F(TwoWorkers, OneConnectionPastTheLimitIsRefused) {
  const wire::Handle handle = b.engine.handle(b.engine.listen());
  for (unsigned i = 0; i < kMaxConnections; ++i) a->engine.connect(handle);
  EXPECT_THAT([&] { a->engine.connect(handle); },
              testing::ThrowsMessage<SetupError>(HasSubstr("32768 connections")));
}

TEST_F(TwoWorkers, AnEagerMessageOutlivesItsSender) {
  connect();
  obtain_credit();
  engine::Request* out = send(100);
  run_until_quiet();
  ASSERT_TRUE(out && a->engine.test(*out));
  a->engine.close(*sender);
  run_until_quiet(1h);

  engine::Request* in = receive(200);
  ASSERT_TRUE(in && b.engine.test(*in));
  EXPECT_EQ(in->sizes[0], 100U);
  engine::Request* extra = receive(200);
  ASSERT_NE(extra, nullptr);
  EXPECT_FALSE(b.engine.test(*extra));
  EXPECT_THAT(cause(*receiver), HasSubstr("closed the connection after 3 messages"));

  b.engine.close(*receiver);
  EXPECT_EQ(network.fault_counts().reopened, 0U)
      << "no write could land, so ingress need not close";
}

TEST_F(TwoWorkers, AnOversizedWriteFailsBothEnds) {
  connect();
  ASSERT_NE(receive(1000), nullptr);
  run_until_quiet();
  EXPECT_EQ(send(1001), nullptr);
  run_until_quiet();
  EXPECT_EQ(cause(*sender), "a message of 1001 bytes met a receive buffer of 1000");
  EXPECT_EQ(receiver->failure().value().blame, Blame::usage);
}

TEST_F(TwoWorkers, AnOversizedEagerSendFailsBothEnds) {
  connect();
  obtain_credit();
  ASSERT_NE(send(101), nullptr);
  run_until_quiet();
  EXPECT_EQ(receive(100), nullptr);
  run_until_quiet();
  EXPECT_EQ(cause(*receiver), "a message of 101 bytes met a receive buffer of 100");
  EXPECT_EQ(sender->failure().value().blame, Blame::usage);
}

TEST_F(TwoWorkers, AFailedControlPacketFailsTheReceiveAfterAGracePeriod) {
  connect();
  a.reset();
  engine::Request* in = receive(8);
  ASSERT_NE(in, nullptr);
  for (int second = 0; second < 2; ++second) run_until_quiet(1s);
  EXPECT_FALSE(b.engine.test(*in));
  EXPECT_EQ(cause(*receiver), "none");
  for (int second = 0; second < 2; ++second) run_until_quiet(1s);
  EXPECT_FALSE(b.engine.test(*in));
  EXPECT_THAT(cause(*receiver), HasSubstr("could not be delivered"));
}

// An abort that fails many connections sends its Close and AddressUpdate frames in different
// packets, so the update can arrive first. This test delivers only the update.
TEST_F(TwoWorkers, AGrantIsVoidInANewIngressEpochEvenBeforeTheCloseArrives) {
  connect();
  ASSERT_NE(receive(1000), nullptr);
  run_until_quiet();
  const auto next_epoch = static_cast<std::uint16_t>(sender->peer.epoch.value() + 1);
  wire::WorkerAddress worker_address{
      .head = {
          .worker = sender->peer.id, .epoch = next_epoch, .ingress_epoch = next_epoch, .rails = 2}};
  b.transport.reopen(engine::Role::ingress, kAnyRail);
  for (unsigned rail = 0; rail < worker_address.head.rails; ++rail) {
    worker_address.rails[rail] = {b.transport.address(rail, engine::Role::control),
                                  b.transport.address(rail, engine::Role::egress),
                                  b.transport.address(rail, engine::Role::ingress)};
  }
  network.inject(a->transport.id(0, engine::Role::control), wire::PacketImmediate{}.pack(),
                 wire::encode(wire::AddressUpdate{}, &worker_address));
  run_until_quiet();
  EXPECT_EQ(send(1000), nullptr);
  EXPECT_THAT(cause(*sender), HasSubstr("aborted"));
  EXPECT_TRUE(sender->posted.empty());
}

TEST_F(TwoWorkers, AConnectRequestThatIsReadDuringAnAbortIsAnswered) {
  connect();
  ASSERT_NE(receive(1000), nullptr);
  run_until_quiet();
  // This many connect requests make the connection table grow while the abort iterates over it.
  std::vector<engine::Sender*> connecting(40);
  for (engine::Sender*& one : connecting) one = &start_connect();
  for (int step = 0; step < 300; ++step) {
    a->engine.progress();
    network.step();
  }
  b.engine.withdraw(destination.memory);
  run_until_quiet();
  EXPECT_THAT(cause(*receiver), HasSubstr("deregistered"));
  for (engine::Sender* one : connecting) EXPECT_TRUE(a->engine.connected(*one));
}

TEST_F(TwoWorkers, AStripeForAnEntryThatIsBeingCopiedToTheGpuFailsTheConnection) {
  connect();
  obtain_credit();
  ASSERT_NE(send(8), nullptr);
  run_until_quiet();
  const Region gpu(network, 4096, true);
  const engine::Buffer buffer = part(gpu, 8);
  ASSERT_NE(b.engine.receive(*receiver, {&buffer, 1}), nullptr);

  // The engine counts a copy to the GPU as two stripes, in which stripe 1 stands for the copy's
  // completion. A write from the peer that claims to be stripe 1 must not be taken for that
  // completion. The entry is number 2, because the two messages that obtained credit took 0 and 1.
  const wire::WriteImmediate stripe{
      .connection = receiver->id, .generation = receiver->generation, .entry = 2, .stripe = 1};
  b.transport.nic(0).completions.push_back({{.immediate = stripe.pack()}});
  b.engine.progress();
  EXPECT_THAT(cause(*receiver), HasSubstr("a buffer that was not open"));
}

TEST_F(TwoWorkers, AWorkerThatCouldNotReopenItsEndpointsFailsNewTransfers) {
  connect();
  ASSERT_NE(receive(1000), nullptr);
  run_until_quiet();
  ASSERT_NE(send(1000), nullptr);
  a->transport.reopen_fault = {EMFILE};
  a->engine.withdraw(*sender, &source.memory);
  EXPECT_TRUE(a->engine.failed());

  sender = &start_connect();
  EXPECT_EQ(send(1000), nullptr);
  EXPECT_THAT(cause(*sender), HasSubstr("could not be reopened"));
}

TEST_F(TwoWorkers, AFailureOfTheProviderItselfFailsEveryConnection) {
  connect();
  b.transport.provider_fault = {ENOMEM, 4105};
  run_until_quiet();
  EXPECT_EQ(cause(*receiver), "the provider has failed");
  EXPECT_EQ(receiver->failure().value().fault.provider_code, 4105);
  EXPECT_EQ(send(1000), nullptr);
  EXPECT_THAT(cause(*sender), HasSubstr("aborted"));
}

TEST_F(TwoWorkers, AFlushPastTheLimitIsAnErrorAndNotTakenForFinished) {
  connect();
  const Region gpu(network, 4096, true);
  const engine::Buffer buffer = part(gpu, 1000);
  network.expect_writes(buffer.bytes);
  ASSERT_NE(b.engine.receive(*receiver, {&buffer, 1}), nullptr);
  run_until_quiet();
  ASSERT_NE(send(1000), nullptr);
  run_until_quiet();
  // The buffer to flush overruns its registration. NCCL 2.23 passes a buffer like that after the
  // first part of a long message.
  const engine::Buffer overrunning{{&gpu.memory.bytes.back(), 1000}, 0, &gpu.memory};
  ASSERT_TRUE(b.engine.flush(*receiver, {&overrunning, 1}));
  for (unsigned i = 1; i < kMaxReceives; ++i) ASSERT_TRUE(b.engine.flush(*receiver, {&buffer, 1}));
  EXPECT_EQ(b.engine.flush(*receiver, {&buffer, 1}), nullptr);
  EXPECT_THAT(cause(*receiver), HasSubstr("more than 32 flushes"));
}

TEST_F(TwoWorkers, EagerCreditReturnsToTheWorkerWhenItsConnectionCloses) {
  for (int cycle = 0; cycle < 20; ++cycle) {
    connect();
    obtain_credit();
    ASSERT_NE(send(8), nullptr) << "no eager send in cycle " << cycle;
    run_until_quiet();
    a->engine.close(*sender);
    b.engine.close(*receiver);
  }
}

TEST_F(TwoWorkers, RandomPacketsAreDroppedAndHarmNothing) {
  connect();
  constexpr unsigned kPackets = 3000;
  for (unsigned i = 0; i < kPackets; ++i) {
    std::vector<std::byte> packet(random.between(1, 300));
    for (std::byte& byte : packet) byte = static_cast<std::byte>(random.one_of({0U, 1U, 0U, i}));
    packet[0] = static_cast<std::byte>(random.below(15));
    Node& node = random.percent(50) ? *a : b;
    network.inject(node.transport.id(0, engine::Role::control),
                   wire::PacketImmediate{random.one_of({0U, 0U, 8U, 9000U})}.pack(), packet);
    if (i % 30 == 0) run_until_quiet();
  }
  run_until_quiet();
  EXPECT_GT(a->engine.dropped() + b.engine.dropped(), kPackets / 2);
  transfer(2000);
}

// Starts a send on each of two connections, on a network that keeps messages in order. It aborts
// the first send when the second has completed but is still queued behind the first, and checks
// that the second is delivered or its connection fails. Returns false if this seed's schedule did
// not produce that situation.
bool abort_ahead_of_a_finished_send(std::uint64_t seed) {
  Random random(seed);
  Network network(random, {.long_delay = 30, .sequenced = true});
  const std::array sources{Region(network, 1000), Region(network, 1000)};
  std::ranges::fill(sources[1].memory.bytes, std::byte{1});
  const Region destination(network, 2000);
  Node a(network, {.tagged = true}), b(network, {.tagged = true});
  const auto run_until = [&](auto done) {
    for (int step = 0; step < 2000 && !done(); ++step) {
      network.step();
      a.engine.progress();
      b.engine.progress();
    }
  };
  std::array<engine::Sender*, 2> senders{};
  for (std::size_t i = 0; i < 2; ++i) {
    engine::Listener& listener = b.engine.listen();
    senders[i] = &a.engine.connect(b.engine.handle(listener));
    run_until([&] { return a.engine.connected(*senders[i]) && b.engine.control_settled(); });
    const engine::Buffer buffer{destination.memory.bytes.subspan(1000 * i, 1000), 0,
                                &destination.memory};
    b.engine.receive(*b.engine.accept(listener), {&buffer, 1});
    run_until([&] { return senders[i]->grants.oldest_with(0); });
  }
  const auto send = [&](std::size_t i) {
    return a.engine.send(*senders[i], {sources[i].memory.bytes, 0, &sources[i].memory});
  };
  send(0);
  const engine::Request* second = send(1);
  run_until([&] { return second->pending == 0; });
  if (destination.memory.bytes.back() != Region::kUntouched) return false;

  a.engine.withdraw(*senders[0], &sources[0].memory);
  run_until([] { return false; });
  EXPECT_TRUE(senders[1]->failure() || destination.memory.bytes.back() != Region::kUntouched)
      << "its receiver would wait for ever; seed " << seed;
  return true;
}

TEST(SequencedProvider, ASendThatIsHeldBehindAnAbortedOneFails) {
  unsigned met = 0;
  for (std::uint64_t seed = 1; seed <= 30; ++seed) met += abort_ahead_of_a_finished_send(seed);
  EXPECT_GT(met, 0U);
}

}  // namespace
}  // namespace weft::sim
