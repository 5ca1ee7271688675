// Tests of standing grants, under which an LL or LL128 message is written before its receive is
// posted, and of staged sends, which are done at once.
// Labels of every test here: needs-efa, needs-failover
#include <csignal>
#include <deque>

#include "plugin/harness/faults.h"
#include "plugin/harness/rings.h"
#include "plugin/layer/layer.h"

namespace weft::test {
namespace {

// True if `ours` is true at either rank. Both ranks must call this function.
bool either(const Rank& rank, bool ours) {
  rank.peer.tell(ours);
  return rank.peer.hear<bool>() || ours;
}

// Checks that the sender cannot start this step while its receiver makes no call.
void expect_held_back(Rings& rings, Rings::Step& step) {
  for_a_while([&] {
    EXPECT_OK(rings.try_post(step));
    EXPECT_EQ(step.request, nullptr);
  });
}

// Sends a small message, which must be done at its first test.
void send_staged(Connection& connection, Rings& rings) {
  EXPECT_TRUE(connection.done(rings.post({Ring::ll, Rings::kNotEager}).request));
}

TEST(StandingGrants, LetThreeOrFourMessagesLandBeforeTheirReceivesAndNeverFive) {
  run_with_rings(with_rings(), [](Rank& rank, Session&, Connection& connection, Rings& rings) {
    for (const RingMessage message : {RingMessage{Ring::ll, 16},
                                      {Ring::ll, 64 * KiB},
                                      {Ring::ll128, 128},
                                      {Ring::ll128, 75 * KiB}}) {
      SCOPED_TRACE(message.size);
      std::array<Rings::Step, 5> steps{};
      for (Rings::Step& step : steps) step = rings.next(message);
      if (connection.sends()) {
        for (int i = 0; i < 3; ++i) rings.finish(steps[i]);
        for_a_while([&] { EXPECT_TRUE(steps[3].request || rings.try_post(steps[3]) == Result{}); });
        if (steps[3].request) expect_held_back(rings, steps[4]);
        rank.peer.meet();
      } else {
        rank.peer.meet();
        for (int i = 0; i < 3; ++i) await_payload(steps[i]);
        expect_all(steps[4].buffer.bytes, kBlank);
      }
      rank.peer.meet();
      for (int i = connection.sends() ? 3 : 0; i < 5; ++i) rings.finish(steps[i]);
      rank.peer.meet();
    }
    connection.close();
    EXPECT_GE(take_totals().standing, connection.sends() ? 12U : 0U);
  });
}

TEST(StandingGrants, NeverReachASlotThatHasNotBeenConsumed) {
  run_with_rings(with_rings(), [](Rank& rank, Session&, Connection& connection, Rings& rings) {
    std::array<Rings::Step, Rings::kSlots> steps{};
    for (Rings::Step& step : steps) {
      step = rings.post({Ring::ll, 256});
      connection.wait(step.request);
    }
    Rings::Step again = rings.next({Ring::ll, 256});
    if (connection.sends()) expect_held_back(rings, again);
    rank.peer.meet();
    if (!connection.sends()) {
      for (const Rings::Step& step : steps) rings.consume(step);
      await_payload(again);
    }
    rings.finish(again);
  });
}

TEST(StandingGrants, CarryEveryMixOfProtocolsAtEveryDepth) {
  for (const auto& [profile, rails, backstop] : {std::tuple("--profile=p5", 4, "yes"),
                                                 {"--profile=p5", 1, "no"},
                                                 {"--profile=p5en", 2, "yes"}}) {
    Job job = with_rings({{"WEFT_BACKSTOP", backstop}});
    job.network.rails = rails;
    job.machine = {profile};
    run_with_rings(job, [](Rank& rank, Session&, Connection& connection, Rings& rings) {
      for (std::size_t depth = 1; depth <= Rings::kSlots; ++depth) {
        // The two ends keep different numbers of requests open.
        rings.stream(random_ring_messages(depth, 150),
                     connection.sends() ? depth : 1 + depth * 3 % 8);
      }
      rings.warm_up(rank.peer);
      for (const Ring ring : {Ring::ll, Ring::ll128}) rings.expect_early_arrival(rank.peer, ring);
    });
  }
}

// These connections need more than one block of mailboxes, and more staging buffers than there are.
TEST(StandingGrants, ServeManyConnectionsWithLateReceivers) {
  run_with_rings(with_rings(), [](Rank& rank, Session& session, Connection& first, Rings&) {
    const std::vector<RingMessage> three(3, {Ring::ll, Rings::kNotEager});
    std::deque<Connection> connections;
    std::deque<Rings> all;
    for (int i = 0; i < 70; ++i)
      all.emplace_back(connections.emplace_back(session.open(rank))).warm_up(rank.peer);
    if (first.sends()) {
      std::vector<std::pair<Rings*, Rings::Step>> open;
      for (Rings& rings : all) {
        for (const RingMessage& message : three) open.emplace_back(&rings, rings.post(message));
      }
      for (const auto& [rings, step] : open) rings->finish(step);
    }
    rank.peer.meet();
    if (!first.sends()) {
      for (Rings& rings : all) rings.stream(three);
      for (Rings& rings : all) rings.free();
      // One fence is enough for all the rings, should the sender be slow to answer.
      EXPECT_LE(take_fences(), 1U);
    }
    rank.peer.meet();
  });
}

TEST(StandingGrants, AreNotUsedIfEitherEndHasThemOffOrTheRingsDiffer) {
  for (const int odd_rank : {0, 1}) {
    for (const bool off : {true, false}) {
      run_pair(with_rings(), [&](Rank& rank) {
        const bool odd = rank.index == odd_rank;
        if (odd && off) setenv("WEFT_STANDING_GRANTS", "no", 1);
        Session session(kNetOfCheckedReleases);
        Connection connection = session.open(rank);
        Rings rings(connection, odd && !off ? 32 * KiB : 64 * KiB);
        rings.stream(std::vector<RingMessage>(20, {Ring::ll, Rings::kNotEager}), 2);
        Rings::Step step = rings.next({Ring::ll, Rings::kNotEager});
        if (connection.sends()) expect_held_back(rings, step);
        rank.peer.meet();
        rings.finish(step);
        connection.close();
        EXPECT_EQ(take_totals().standing, 0U);
      });
    }
  }
}

TEST(StagedSend, IsDoneAtOnceAndArrivesThoughTheSenderClosesAtOnce) {
  run_with_rings(with_rings(), [](Rank& rank, Session& session, Connection& end, Rings& rings) {
    if (end.sends()) {
      // At this rate each message takes a tenth of a second.
      for (const int rail : {0, 1}) rank.host.slow(rail, 1);
      for (int i = 0; i < 3; ++i) send_staged(end, rings);
      rings.free();
      end.close();
      session.finalize();
      return rank.peer.meet();
    }
    rank.peer.meet();
    for_a_while([] {});
    rings.stream(std::vector<RingMessage>(3, {Ring::ll, Rings::kNotEager}), 1);
  });
}

// Labels: dead-peer
TEST(StagedSend, IsReceivedLongAfterItsSenderHasGoneAndDespiteAFence) {
  Job job = with_rings({{"WEFT_PEER_TIMEOUT", "1"}});
  job.victim = 0;
  run_with_rings(job, [](Rank& rank, Session& session, Connection& connection, Rings& rings) {
    const std::vector<RingMessage> three(3, {Ring::ll, Rings::kNotEager});
    if (connection.sends()) {
      rings.stream(three);
      rings.free();
      connection.close();
      session.finalize();
      await_signal(rank);
    }
    signal_peer(rank, SIGKILL);
    Ends aborted = session.connect_to_self();
    Region abandoned(aborted.receiver, MiB);
    aborted.receiver.post(abandoned.all());
    abandoned.dereg();
    EXPECT_EQ(take_fences(), 1U);
    std::this_thread::sleep_for(std::chrono::milliseconds(2500));
    rings.stream(three, 1);
  });
}

// Labels: efa-failure
TEST(StagedSend, ThatIsLostIsSentAgainByTheBackstopOrByClose) {
  for (const bool closes : {false, true}) {
    run_with_rings(with_rings({{"WEFT_RAIL_TIMEOUT", "500"}}),
                   [&](Rank& rank, Session&, Connection& connection, Rings& rings) {
                     if (!connection.sends()) {
                       for (int i = 0; i < 3; ++i) rings.finish(rings.next({Ring::ll, 256}));
                       return rank.peer.meet();
                     }
                     for_a_while([] {});
                     rank.host.inflict(Outage::black_hole, 1);
                     for (int i = 0; i < 3; ++i) rings.finish(rings.next({Ring::ll, 256}));
                     rings.free();
                     if (closes) connection.close();
                     rank.peer.meet();
                     EXPECT_FALSE(take_rail_events().empty()) << "no write was lost";
                   });
  }
}

// A close that waited for the peer or for its timeout would outlast the job's deadline.
// Labels: dead-peer
TEST(StagedSend, ToAPeerThatIsGoneDoesNotHoldUpClose) {
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const char* timeout = signal == SIGKILL ? "3600" : "0";
    Job job = with_rings({{"WEFT_RAIL_TIMEOUT", "300"}, {"WEFT_PEER_TIMEOUT", timeout}});
    job.victim = 1;
    run_with_rings(job, [&](Rank& rank, Session&, Connection& end, Rings& rings) {
      if (!end.sends()) await_signal(rank);
      signal_peer(rank, signal);
      for (const int rail : {0, 1}) rank.host.inflict(Outage::black_hole, rail);
      send_staged(end, rings);
      rings.free();
      end.close();
    });
  }
}

struct RingFault {
  const char* name;
  int rank;  // The rank whose second NIC has the fault.
  Outage outage;
  bool sick;
};
void PrintTo(const RingFault& fault, std::ostream* out) { *out << fault.name; }

using RingsWithAFault = testing::TestWithParam<RingFault>;
INSTANTIATE_TEST_SUITE_P(Of, RingsWithAFault,
                         testing::Values(RingFault{"FailedSender", 0, Outage::down, false},
                                         RingFault{"FailedReceiver", 1, Outage::down, false},
                                         RingFault{"SickSender", 0, Outage::black_hole, true},
                                         RingFault{"SickReceiver", 1, Outage::black_hole, true}),
                         testing::PrintToStringParamName());

// Labels: efa-failure
TEST_P(RingsWithAFault, CarryEveryByteAndKeepTheirStandingGrants) {
  const auto both = [](Rank& rank, Session&, Connection& connection, Rings& rings) {
    const bool faulty = rank.index == GetParam().rank;
    rings.stream(random_ring_messages(1, 200), Rings::kSlots, [&] {
      if (!faulty) return;
      if (GetParam().sick)
        rank.host.machine->stall_admin(rank.host.first_nic + 1, std::chrono::hours(1));
      rank.host.inflict(GetParam().outage, 1);
    });
    EXPECT_TRUE(either(rank, !take_rail_events().empty())) << "no rail was lost";
    if (faulty) rank.host.restore(1);
    // The writes and the mail that the NIC has held are released into this traffic.
    std::uint64_t seed = 1;
    until("the rail carries data again", [&] {
      const std::uint64_t before = rank.host.bytes_carried(1);
      rings.stream(random_ring_messages(++seed, 100));
      return either(rank, connection.sends() && rank.host.bytes_carried(1) - before > 256 * KiB);
    });
    rings.warm_up(rank.peer);
    for (const Ring ring : {Ring::ll, Ring::ll128}) rings.expect_early_arrival(rank.peer, ring);
  };
  run_with_rings(with_rings({{"WEFT_RAIL_TIMEOUT", "100"}}), both);
}

// Labels: abort
TEST(StandingGrants, OutliveTheFenceOfAnotherConnectionsAbort) {
  run_with_rings(with_rings(), [](Rank& rank, Session& session, Connection& end, Rings& rings) {
    for (int round = 0; round < 3; ++round) {
      Connection aborted = session.open(rank);
      Region abandoned(aborted, MiB);
      if (!end.sends()) aborted.post(abandoned.all());
      const Rings::Step early = rings.next({Ring::ll, 256});
      end.sends() ? rings.finish(early) : await_payload(early);
      abandoned.dereg();
      if (!end.sends()) rings.finish(early);
      rings.stream(random_ring_messages(round, 50));
      EXPECT_EQ(take_fences(), end.sends() ? 0U : 1U);
      rings.warm_up(rank.peer);
    }
  });
}

// Labels: efa-failure
TEST(Mail, ThatLibfabricRefusesIsMadeUpFor) {
  run_with_faults(with_rings(), [](Rank& rank) {
    const auto resident = Plugin::load(kLibrary);
    SKIP_WITHOUT_FAILOVER();
    layer::install(kLibrary);
    for (int nth = 1; nth <= 6; ++nth) {
      Session session(kNetOfCheckedReleases);
      Connection connection = session.open(rank);
      Rings rings(connection);
      if (!connection.sends()) layer::arm({"write"}, nth);
      rings.warm_up(rank.peer);
      EXPECT_EQ(layer::disarm(), connection.sends() ? "" : "write");
    }
  });
}

// A NIC that was down when its worker opened carries no mail, so this test leaves mail no rail.
// Labels: efa-failure
TEST(Mail, ThatHasNoRailLeftIsMadeUpFor) {
  run_with_faults(with_rings({{"WEFT_RAIL_TIMEOUT", "100"}}), [](Rank& rank) {
    if (rank.index == 1) rank.host.inflict(Outage::down, 1);
    Session session(kNetOfCheckedReleases);
    SKIP_WITHOUT_FAILOVER();
    Connection connection = session.open(rank), without_rings = session.open(rank);
    if (rank.index == 1) rank.host.restore(1);
    Rounds(rank, without_rings).await_return(1);
    Rings rings(connection);
    rings.warm_up(rank.peer);
    rings.expect_early_arrival(rank.peer, Ring::ll);
    rings.stream(random_ring_messages(1, 200), Rings::kSlots, [&] {
      if (rank.index == 1) rank.host.inflict(Outage::black_hole, 0);
    });
    rank.peer.meet();
    if (rank.index == 1) rank.host.restore(0);
  });
}

// A sender that a busy machine keeps from answering in time causes a fence, so each order is tried
// until it has needed none.
TEST(RingRetraction, InAnOrdinaryDestroyReopensNoEndpoint) {
  run_with_rings(with_rings(), [](Rank& rank, Session& session, Connection&, Rings&) {
    for (const int first : {0, 1, -1}) {
      SCOPED_TRACE(first < 0 ? "both at once" : first == 0 ? "sender first" : "receiver first");
      until("a destroy needs no fence", [&] {
        Connection connection = session.open(rank);
        Rings rings(connection);
        rings.warm_up(rank.peer);
        rings.expect_early_arrival(rank.peer, Ring::ll);
        if (rank.index == 1 - first) rank.peer.meet();
        rings.free();
        connection.close();
        if (rank.index != 1 - first) rank.peer.meet();
        if (!either(rank, take_fences() > 0)) return true;
        // The worker's limit on waiting for answers starts again after a second.
        std::this_thread::sleep_for(std::chrono::milliseconds(1100));
        return false;
      });
    }
  });
}

// Labels: abort
TEST(RingRetraction, FencesAStoppedSenderWhoseLaterWritesLandNowhere) {
  const Job job = with_rings({{"WEFT_PEER_TIMEOUT", "3600"}});
  run_with_rings(job, [](Rank& rank, Session& session, Connection& connection, Rings& rings) {
    Connection neighbour = session.open(rank);
    if (connection.sends()) {
      pause_self(rank);
      until("the sender learns of the close", [&] {
        Rings::Step step = rings.next({Ring::ll, Rings::kNotEager});
        return rings.outcome(step) == Result::remote_error;
      });
      expect_one_warning();
      transfer(neighbour, MiB);
      return rank.peer.meet();
    }
    const pid_t sender = await_paused_peer(rank);
    rings.free();
    EXPECT_EQ(take_fences(), 1U);
    // A new registration at the ring's address may get the ring's key too.
    Memory* successor = neighbour.reg(rings.region(Ring::ll).bytes());
    ASSERT_EQ(kill(sender, SIGCONT), 0);
    transfer(neighbour, MiB);
    rank.peer.meet();
    rings.expect_untouched();
    neighbour.dereg(successor);
  });
}

}  // namespace
}  // namespace weft::test
