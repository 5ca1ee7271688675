// Runs jobs whose rails fail, and keeps checked traffic going while they do.
#pragma once

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {

// Returns a job of two hosts with this many rails. `timeout` is its WEFT_RAIL_TIMEOUT.
Job on_rails(int rails, const char* timeout = "100");

// Runs two ranks, and then discards any lines about lost rails that the test has not taken from the
// log. A rail may be lost at any time until the plugin is finalized, and the harness would
// otherwise fail the test for that warning.
void run_with_faults(const Job& job, const Role& both);
// Runs two ranks as run_with_faults does, each with a session, or skips the test if the machine has
// no failover.
void run_with_failover(const Job& job, const std::function<void(Rank&, Session&)>& both);
// Runs two ranks as run_with_failover does, with a connection from rank 0 to rank 1.
void run_failover(const Job& job, const ConnectedRole& both);

// Returns a plan of large messages, which use every rail, with small ones between them.
Plan large_plan();

using Action = std::function<void()>;

// Runs one plan again and again, and collects the log's lines about rails that were lost or taken
// back. One run of the plan is a round. The ranks at both ends must make the same calls on this
// class. A busy machine may cause the loss of a healthy rail too, so a test with a short rail
// timeout should check only that a line is in the log, and never that one is absent.
class Rounds {
 public:
  using Counts = std::vector<std::uint64_t>;

  Rounds(Rank& rank, Connection& connection, Plan plan = large_plan())
      : rank_(rank), connection_(connection), plan_(std::move(plan)) {}

  // Runs the plan once, and returns when all of it has arrived. `midway` is called while requests
  // are open and most bytes are still to come.
  void one(const Action& midway = {});
  // Runs the plan until `holds` is true at either end.
  void repeat_until(const char* what, const std::function<bool()>& holds,
                    Where where = Where::current());

  // Returns the bytes that each rail carried in the last round, as Host::bytes_carried counts them.
  const Counts& carried() const { return carried_; }

  std::vector<RailEvent> losses(int rail) const { return events(rail, true); }
  std::vector<RailEvent> returns(int rail) const { return events(rail, false); }

  // Runs the plan until either end has logged the rail's loss, and checks that line.
  void await_loss(int rail, Where where = Where::current());
  // Runs the plan until the rail carries data in two rounds in a row. One round is not enough,
  // since TCP delivers what it had queued for an ingress that has since closed.
  void await_return(int rail, Where where = Where::current());

  // Checks that the event's line names the rail's NIC and the peer's host.
  void expect_names(const RailEvent& event) const;

 private:
  Counts counters() const;
  std::vector<RailEvent> events(int rail, bool lost) const;

  Rank& rank_;
  Connection& connection_;
  Plan plan_;
  Counts carried_;
  std::vector<RailEvent> events_;
};

}  // namespace weft::test
