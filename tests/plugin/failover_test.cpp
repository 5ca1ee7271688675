// Rails that fail, return and slow down under checked traffic.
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

// Large messages for every rail, with small ones between them.
Plan large_plan() {
  Plan plan = plan_of({MiB + 1, 8, MiB, 5000, MiB - 1, 0, MiB, 100, MiB, MiB});
  plan.depth = 4;
  return plan;
}

// Runs one plan again and again. Both ends make the same calls. A busy machine may cost a healthy
// rail too, so tests ask what the log has, and never what it lacks.
class Rounds {
 public:
  Rounds(Rank& rank, Connection& connection, Plan plan = large_plan())
      : rank_(rank), connection_(connection), plan_(std::move(plan)) {}

  // Afterwards all of it has arrived. `midway` runs with requests open and most bytes to come.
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

  // Until it holds at either end.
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

  // By each interface's own count, in the last round.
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

  // Two rounds, since TCP delivers what it had queued to an ingress that has gone.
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

// A rail may be lost until the plugin has gone.
void run_with_faults(const Job& job, const Role& both) {
  run_pair(job, [&](Rank& rank) {
    both(rank);
    take_rail_events();
  });
}

void run_failover(const Job& job, const ConnectedRole& both) {
  if (on_tagged_protocol()) SKIP_WITHOUT_FAILOVER();  // Known without starting the ranks.
  run_with_faults(job, [&](Rank& rank) {
    Session session;
    SKIP_WITHOUT_FAILOVER();
    Connection connection = session.open(rank);
    both(rank, connection);
  });
}

struct Blow {
  Outage outage;
  std::vector<int> rails;
};

void survive(End stricken, const std::vector<Blow>& blows) {
  run_failover(on_rails(6), [&](Rank& rank, Connection& connection) {
    Rounds rounds(rank, connection);
    rounds.one();
    for (const Blow& blow : blows) {
      SCOPED_TRACE("losing rails " + testing::PrintToString(blow.rails));
      const Action strike = [&] {
        for (const int rail : blow.rails) rank.host.inflict(blow.outage, rail);
      };
      rounds.one(connection.sends() == (stricken == End::sending) ? strike : Action());
      for (const int rail : blow.rails) rounds.await_loss(rail);
    }
    stream(connection, random_plan(1, 40));
  });
}

TEST(Failover, SurvivesEachFaultAtTheSenderDownToTheLastRail) {
  survive(End::sending, {{Outage::down, {0}},
                         {Outage::outward_black_hole, {5}},
                         {Outage::black_hole, {2, 3}},
                         {Outage::inward_black_hole, {1}}});
}

TEST(Failover, SurvivesEachFaultAtTheReceiverDownToTheLastRail) {
  survive(End::receiving, {{Outage::outward_black_hole, {0}},
                           {Outage::down, {2, 3}},
                           {Outage::inward_black_hole, {1}},
                           {Outage::black_hole, {4}}});
}

TEST(Failover, KeepsSmallMessagesWholeAndInOrder) {
  run_failover(on_rails(3), [](Rank& rank, Connection& connection) {
    Plan plan;
    for (std::size_t i = 0; i < 100; ++i) plan.groups.push_back({{.size = i * 41}});
    plan.depth = 1;  // So that sends run ahead of their receives.
    Rounds rounds(rank, connection, plan);
    for (const Outage outage : {Outage::black_hole, Outage::down}) {
      rounds.one();
      // Small messages may all keep to one rail.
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

TEST(Failover, ConnectsAndRegistersWithoutTheFirstTwoRailsAndUsesThemLater) {
  run_with_faults(on_rails(3), [](Rank& rank) {
    const Session first;
    SKIP_WITHOUT_FAILOVER();
    rank.peer.meet();
    rank.host.inflict(Outage::down, rank.index);
    rank.peer.meet();

    Session session;  // It would have endpoints of its own, if they could all be opened.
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
    // An EFA NIC that is down cannot be opened, and a worker does without those for good.
    for (const int rail : on_efa() ? std::vector{2} : std::vector{0, 1}) rounds.await_return(rail);
    use_region(2);
  });
}

TEST(Failover, TakesARailBackAndHoldsItOutForLongerIfItFailsAgain) {
  run_failover(on_rails(2), [](Rank& rank, Connection& connection) {
    const Action strike =
        connection.sends() ? [&] { rank.host.inflict(Outage::black_hole, 0); } : Action();
    Rounds rounds(rank, connection);
    rounds.one();
    rounds.one(strike);
    rounds.await_loss(0);
    if (connection.sends()) rank.host.restore(0);
    rounds.await_return(0);
    if (connection.sends()) {
      ASSERT_FALSE(rounds.returns(0).empty());
      rounds.expect_names(rounds.returns(0).front());
      EXPECT_FALSE(rounds.returns(0).front().warned);
    }

    rounds.one(strike);
    rounds.repeat_until("it is held out for twice as long", [&] {
      return std::ranges::any_of(rounds.losses(0), [](const RailEvent& loss) {
        return contains(loss.line, "held out for 1000 ms");
      });
    });
  });
}

TEST(Failover, GivesASlowRailASmallerShare) {
  // With a long timeout, since a rail that was lost would have a small share too.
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

TEST(EfaFailover, ALoneNicHasItsNeighbourStandingBy) {
  Job job = on_rails(2, "2000");  // A false alarm would use the standby early.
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
    // Only the sender can have an error of its own NIC's to report.
    EXPECT_TRUE(result == Result::remote_error ||
                (connection.sends() && result == Result::system_error))
        << loader::name_of(result);
    take_rail_events();
    expect_one_warning({"Remedy"});
    expect_all(region.bytes(), kBlank);
  });
}

TEST(WithoutFailover, ALostRailIsAnErrorAtBothEnds) {
  const Job job{.network = {Wiring::veth, 2},
                .environment = {{"WEFT_FAILOVER", "no"}, {"WEFT_PEER_TIMEOUT", "3"}}};
  run_connected(job, [](Rank& rank, Connection& connection) {
    // Without stripes, messages take the rails in turn.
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
