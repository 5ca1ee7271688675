// Starts the ranks of a failover test, and runs their rounds of traffic.
#include "plugin/harness/faults.h"

#include <algorithm>

namespace weft::test {

Job on_rails(int rails, const char* timeout) {
  return {.network = {Wiring::veth, rails}, .environment = {{"WEFT_RAIL_TIMEOUT", timeout}}};
}

void run_with_faults(const Job& job, const Role& both) {
  run_pair(job, [&](Rank& rank) {
    both(rank);
    take_rail_events();
  });
}

void run_with_failover(const Job& job, const std::function<void(Rank&, Session&)>& both) {
  // On the tagged protocol the test is skipped before any rank starts. In other cases the ranks
  // decide, because has_failover may need the plugin to be loaded.
  if (on_tagged_protocol()) SKIP_WITHOUT_FAILOVER();
  run_with_faults(job, [&](Rank& rank) {
    Session session;
    SKIP_WITHOUT_FAILOVER();
    both(rank, session);
  });
}

void run_failover(const Job& job, const ConnectedRole& both) {
  run_with_failover(job, [&](Rank& rank, Session& session) {
    Connection connection = session.open(rank);
    both(rank, connection);
  });
}

Plan large_plan() {
  Plan plan = plan_of({MiB + 1, 8, MiB, 5000, MiB - 1, 0, MiB, 100, MiB, MiB});
  plan.depth = 4;
  return plan;
}

void Rounds::one(const Action& midway) {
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

void Rounds::repeat_until(const char* what, const std::function<bool()>& holds, Where where) {
  const auto holds_or_go_on = [&] {
    const bool ours = holds();
    rank_.peer.tell(ours);
    if (rank_.peer.hear<bool>() || ours) return true;
    one();
    return false;
  };
  until(what, holds_or_go_on, where);
}

void Rounds::await_loss(int rail, Where where) {
  repeat_until("the loss is logged", [&] { return !losses(rail).empty(); }, where);
  if (losses(rail).empty()) return;
  const RailEvent first = losses(rail).front();
  EXPECT_TRUE(first.warned) << first.line;
  expect_names(first);
  EXPECT_PRED2(contains, first.line, "held out for 500 ms");
}

void Rounds::await_return(int rail, Where where) {
  int in_use = 0;
  const auto is_back = [&] {
    in_use = carried_[rail] > 256 * KiB ? in_use + 1 : 0;
    return connection_.sends() && in_use >= 2;
  };
  one();
  repeat_until("the rail carries data again", is_back, where);
}

void Rounds::expect_names(const RailEvent& event) const {
  const std::string nic = rank_.host.rails[event.rail] + (on_efa() ? "-rdm" : "");
  EXPECT_PRED2(contains, event.line, " (" + nic + ") to ");
  EXPECT_PRED2(contains, event.line.substr(event.line.find(") to ")),
               "host" + std::to_string(1 - rank_.index));
}

Rounds::Counts Rounds::counters() const {
  Counts counts(rank_.host.rails.size());
  for (int rail = 0; rail < std::ssize(counts); ++rail) {
    counts[rail] = rank_.host.bytes_carried(rail);
  }
  return counts;
}

std::vector<RailEvent> Rounds::events(int rail, bool lost) const {
  std::vector<RailEvent> chosen = events_;
  std::erase_if(chosen, [&](const RailEvent& e) { return e.rail != rail || e.lost != lost; });
  return chosen;
}

}  // namespace weft::test
