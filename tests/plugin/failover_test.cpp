// Tests of rails that fail, return and slow down under checked traffic.
#include <algorithm>

#include "plugin/harness/faults.h"

namespace weft::test {
namespace {

using End = Connection::End;

// An outage that hits these rails at the same time.
struct RailFault {
  Outage outage;
  std::vector<int> rails;
};

// Inflicts each fault in turn at one end, during a round, and waits for the rails' loss to be
// logged.
void survive(End failing_end, const std::vector<RailFault>& faults) {
  run_failover(on_rails(6), [&](Rank& rank, Connection& connection) {
    Rounds rounds(rank, connection);
    rounds.one();
    for (const RailFault& fault : faults) {
      SCOPED_TRACE("losing rails " + testing::PrintToString(fault.rails));
      const Action inflict_fault = [&] {
        for (const int rail : fault.rails) rank.host.inflict(fault.outage, rail);
      };
      rounds.one(connection.sends() == (failing_end == End::sending) ? inflict_fault : Action());
      for (const int rail : fault.rails) rounds.await_loss(rail);
    }
    stream(connection, random_plan(1, 40));
  });
}

// Labels: needs-failover, rail-loss
TEST(Failover, SurvivesEachFaultAtTheSenderDownToTheLastRail) {
  survive(End::sending, {{Outage::down, {0}},
                         {Outage::outward_black_hole, {5}},
                         {Outage::black_hole, {2, 3}},
                         {Outage::inward_black_hole, {1}}});
}

// Labels: needs-failover, rail-loss
TEST(Failover, SurvivesEachFaultAtTheReceiverDownToTheLastRail) {
  survive(End::receiving, {{Outage::outward_black_hole, {0}},
                           {Outage::down, {2, 3}},
                           {Outage::inward_black_hole, {1}},
                           {Outage::black_hole, {4}}});
}

// Labels: needs-failover
TEST(Failover, KeepsSmallMessagesWholeAndInOrder) {
  run_failover(on_rails(3), [](Rank& rank, Connection& connection) {
    Plan plan;
    for (std::size_t i = 0; i < 100; ++i) plan.groups.push_back({{.size = i * 41}});
    // With one receive open at a time, sends run ahead of their receives and go eagerly.
    plan.depth = 1;
    Rounds rounds(rank, connection, plan);
    for (const Outage outage : {Outage::black_hole, Outage::down}) {
      rounds.one();
      // Small messages may all keep to one rail, so the test fails the busiest rail.
      const Rounds::Counts& carried = rounds.carried();
      int busiest = static_cast<int>(std::ranges::max_element(carried) - carried.begin());
      if (connection.sends()) rank.peer.tell(busiest);
      if (!connection.sends()) busiest = rank.peer.hear<int>();
      rounds.one(connection.sends() ? [&] { rank.host.inflict(outage, busiest); } : Action());
      rounds.await_loss(busiest);
    }
    connection.close();
    EXPECT_GT(take_totals().eager, 0U);
  });
}

// Labels: needs-failover
TEST(Failover, ConnectsAndRegistersWithoutTheFirstTwoRailsAndUsesThemLater) {
  run_with_faults(on_rails(3), [](Rank& rank) {
    const Session first;
    SKIP_WITHOUT_FAILOVER();
    rank.peer.meet();
    rank.host.inflict(Outage::down, rank.index);
    rank.peer.meet();

    // This second context gets a new worker, which opens while the rails are down.
    Session session;
    Connection connection = session.open(rank);
    const Region region(connection, 4 * MiB);
    const auto use_region = [&](std::uint64_t seed) {
      if (connection.sends()) write_payload(region.bytes(), seed);
      connection.wait(connection.post(region.all()));
      expect_payload(region.bytes(), 4 * MiB, seed);
    };
    use_region(1);

    rank.peer.meet();
    rank.host.restore(rank.index);
    Rounds rounds(rank, connection);
    for (const int rail : {0, 1}) rounds.await_return(rail);
    use_region(2);
  });
}

// Labels: needs-failover
TEST(Failover, TakesARailBackAndHoldsItOutForLongerIfItFailsAgain) {
  run_failover(on_rails(2), [](Rank& rank, Connection& connection) {
    const Action inflict_fault =
        connection.sends() ? [&] { rank.host.inflict(Outage::black_hole, 0); } : Action();
    Rounds rounds(rank, connection);
    rounds.one();
    rounds.one(inflict_fault);
    rounds.await_loss(0);
    if (connection.sends()) rank.host.restore(0);
    rounds.await_return(0);
    if (connection.sends()) {
      ASSERT_FALSE(rounds.returns(0).empty());
      rounds.expect_names(rounds.returns(0).front());
      EXPECT_FALSE(rounds.returns(0).front().warned);
    }

    rounds.one(inflict_fault);
    rounds.repeat_until("it is held out for twice as long", [&] {
      return std::ranges::any_of(rounds.losses(0), [](const RailEvent& loss) {
        return contains(loss.line, "held out for 1000 ms");
      });
    });
  });
}

// Labels: needs-failover, slow
TEST(Failover, GivesASlowRailASmallerShare) {
  // The rail timeout is long so that the slow rail is not marked down, which would also give it a
  // small share of the bytes.
  run_failover(on_rails(2, "2000"), [](Rank& rank, Connection& connection) {
    if (connection.sends()) rank.host.slow(0, 100);
    Rounds rounds(rank, connection);
    rounds.one();
    rounds.repeat_until("the slow rail carries less than a third", [&] {
      const Rounds::Counts& carried = rounds.carried();
      return connection.sends() && carried[0] > 16 * KiB && 2 * carried[0] < carried[1];
    });
    EXPECT_TRUE(rounds.losses(0).empty());
  });
}

// Labels: needs-efa
TEST(EfaFailover, ADeviceWithOneNicFailsOverToItsStandbyNic) {
  // The rail timeout is long so that a busy machine cannot get the healthy NIC marked down, which
  // would move data to the standby NIC too early.
  Job job = on_rails(2, "2000");
  job.machine = {"--profile=p6-b200"};
  run_with_faults(job, [](Rank& rank) {
    unsetenv("WEFT_RAILS");
    Session session;
    if (libfabric_version() < kFirstWithEfaFailover) SKIP_WITHOUT_FAILOVER();
    ASSERT_EQ(session.devices().size(), 4U);
    Connection connection = session.open(rank.peer, rank.index == 0, rank.host.first_nic);
    Rounds rounds(rank, connection);
    rounds.one();
    EXPECT_GT(rounds.carried()[0], 4 * MiB);
    EXPECT_LT(rounds.carried()[1], 64 * KiB);
    rank.peer.meet();

    rounds.one(connection.sends() ? [&] { rank.host.inflict(Outage::down, 0); } : Action());
    rounds.await_loss(0);
    rounds.one();
    EXPECT_GT(rounds.carried()[1], 4 * MiB);
  });
}

// Labels: needs-failover
TEST(Failover, EndsInAnErrorWhenEveryRailIsLost) {
  Job job = on_rails(2);
  job.environment["WEFT_PEER_TIMEOUT"] = "2";
  run_failover(job, [](Rank& rank, Connection& connection) {
    transfer(connection, MiB);
    rank.peer.meet();
    rank.host.inflict(rank.index == 0 ? Outage::down : Outage::black_hole, rank.index);
    rank.peer.meet();
    const Region region(connection, MiB);
    const Result result = connection.outcome(region.all());
    // The sender may report a system error, because a post on its own failed NIC can fail. The
    // receiver only finds its peer silent.
    EXPECT_TRUE(result == Result::remote_error ||
                (connection.sends() && result == Result::system_error))
        << loader::name_of(result);
    take_rail_events();
    expect_one_warning({"Remedy"});
    expect_all(region.bytes(), kBlank);
  });
}

// Labels: slow
TEST(WithoutFailover, ALostRailIsAnErrorAtBothEnds) {
  const Job job{.network = {Wiring::veth, 2},
                .environment = {{"WEFT_FAILOVER", "no"}, {"WEFT_PEER_TIMEOUT", "3"}}};
  run_connected(job, [](Rank& rank, Connection& connection) {
    // The tagged protocol sends each message on the next rail, so it takes two to use both rails.
    stream(connection, plan_of({MiB, MiB}));
    rank.peer.meet();
    rank.host.shorten_retries();
    if (connection.sends()) rank.host.inflict(Outage::black_hole, 1);
    rank.peer.meet();
    const Region region(connection, 8 * MiB);
    if (connection.sends()) write_payload(region.bytes(), 1);
    Result result{};
    until("a transfer fails",
          [&] { return (result = connection.outcome(region.all())) != Result::success; });
    EXPECT_EQ(result, Result::remote_error);
    expect_one_warning({"Remedy"});
    expect_partial_payload(region.bytes(), 1);
    rank.peer.meet();
  });
}

}  // namespace
}  // namespace weft::test
