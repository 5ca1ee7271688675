// Tests of rails that fail, return and slow down under checked traffic.
#include <algorithm>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

using End = Connection::End;
using Action = std::function<void()>;
using Counts = std::vector<std::uint64_t>;

Job on_rails(int rails, const char* timeout = "100") {
  return {.network = {Wiring::veth, rails}, .environment = {{"WEFT_RAIL_TIMEOUT", timeout}}};
}

// Returns a plan of large messages, which use every rail, with small ones between them.
Plan large_plan() {
  Plan plan = plan_of({MiB + 1, 8, MiB, 5000, MiB - 1, 0, MiB, 100, MiB, MiB});
  plan.depth = 4;
  return plan;
}

// Runs one plan again and again, and collects the log's lines about rails that were lost or taken
// back. One run of the plan is a round. The ranks at both ends must make the same calls on this
// class. A busy machine may cause the loss of a healthy rail too, so a test with a short rail
// timeout should check only that a line is in the log, and never that one is absent.
class Rounds {
 public:
  Rounds(Rank& rank, Connection& connection, Plan plan = large_plan())
      : rank_(rank), connection_(connection), plan_(std::move(plan)) {}

  // Runs the plan once, and returns when all of it has arrived. `midway` is called while requests
  // are open and most bytes are still to come.
  void one(const Action& midway = {}) {
    ++plan_.seed;
    carried_ = counters();
    Stream stream(connection_, plan_);
    if (midway) {
      until("the round is under way", [&] { return stream.step() || stream.is_under_way(); });
      midway();
    }
    run_streams({&stream});
    rank_.peer.meet();
    std::ranges::transform(counters(), carried_, carried_.begin(), std::minus());
    for (RailEvent& event : take_rail_events()) events_.push_back(std::move(event));
  }

  // Runs the plan until `holds` is true at either end.
  void repeat_until(const char* what, const std::function<bool()>& holds,
                    Where where = Where::current()) {
    const auto holds_or_go_on = [&] {
      const bool ours = holds();
      rank_.peer.tell(ours);
      if (rank_.peer.hear<bool>() || ours) return true;
      one();
      return false;
    };
    until(what, holds_or_go_on, where);
  }

  // Returns the bytes that each rail carried in the last round, as Host::bytes_carried counts them.
  const Counts& carried() const { return carried_; }

  std::vector<RailEvent> losses(int rail) const { return events(rail, true); }
  std::vector<RailEvent> returns(int rail) const { return events(rail, false); }

  void await_loss(int rail, Where where = Where::current()) {
    repeat_until("the loss is logged", [&] { return !losses(rail).empty(); }, where);
    if (losses(rail).empty()) return;
    const RailEvent first = losses(rail).front();
    EXPECT_TRUE(first.warned) << first.line;
    expect_names(first);
    EXPECT_PRED2(contains, first.line, "held out for 500 ms");
  }

  // Runs the plan until the rail carries data in two rounds in a row. One round is not enough,
  // since TCP delivers what it had queued for an ingress that has since closed.
  void await_return(int rail, Where where = Where::current()) {
    int in_use = 0;
    const auto is_back = [&] {
      in_use = carried_[rail] > 256 * KiB ? in_use + 1 : 0;
      return connection_.sends() && in_use >= 2;
    };
    one();
    repeat_until("the rail carries data again", is_back, where);
  }

  void expect_names(const RailEvent& event) const {
    const std::string nic = rank_.host.rails[event.rail] + (on_efa() ? "-rdm" : "");
    EXPECT_PRED2(contains, event.line, " (" + nic + ") to ");
    EXPECT_PRED2(contains, event.line.substr(event.line.find(") to ")),
                 "host" + std::to_string(1 - rank_.index));
  }

 private:
  Counts counters() const {
    Counts counts(rank_.host.rails.size());
    for (int rail = 0; rail < std::ssize(counts); ++rail) {
      counts[rail] = rank_.host.bytes_carried(rail);
    }
    return counts;
  }

  std::vector<RailEvent> events(int rail, bool lost) const {
    std::vector<RailEvent> chosen = events_;
    std::erase_if(chosen, [&](const RailEvent& e) { return e.rail != rail || e.lost != lost; });
    return chosen;
  }

  Rank& rank_;
  Connection& connection_;
  Plan plan_;
  Counts carried_;
  std::vector<RailEvent> events_;
};

// Runs two ranks, and then discards any lines about lost rails that the test has not taken from the
// log. A rail may be lost at any time until the plugin is finalized, and the harness would
// otherwise fail the test for that warning.
void run_with_faults(const Job& job, const Role& both) {
  run_pair(job, [&](Rank& rank) {
    both(rank);
    take_rail_events();
  });
}

void run_failover(const Job& job, const ConnectedRole& both) {
  // On the tagged protocol the test is skipped before any rank starts. In other cases the ranks
  // decide, because has_failover may need the plugin to be loaded.
  if (on_tagged_protocol()) SKIP_WITHOUT_FAILOVER();
  run_with_faults(job, [&](Rank& rank) {
    Session session;
    SKIP_WITHOUT_FAILOVER();
    Connection connection = session.open(rank);
    both(rank, connection);
  });
}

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
      const Counts& carried = rounds.carried();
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

    // This second context would normally get a new worker. If that worker's endpoints cannot be
    // opened because a rail is down, the context shares the first context's worker instead.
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
    // On EFA only rail 2 is expected to carry data. A NIC that is down cannot be opened there, and
    // a worker never uses a NIC that it could not open.
    for (const int rail : on_efa() ? std::vector{2} : std::vector{0, 1}) rounds.await_return(rail);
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
      const Counts& carried = rounds.carried();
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
