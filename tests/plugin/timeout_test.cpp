// Tests of the rule for time: a fault that passes before WEFT_PEER_TIMEOUT fails nothing, and one
// that lasts ends in an error that names its likely cause.
// Labels of every test here: needs-failover
#include <csignal>
#include <thread>

#include "plugin/harness/faults.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

// Brings every rail of rank 1 down or black-holes it, or restores them all. Both ranks must call
// these functions.
void begin_outage(const Rank& rank, Outage outage) {
  rank.peer.meet();
  rank.host.shorten_retries();
  for (int rail = 0; rank.index == 1 && rail < std::ssize(rank.host.rails); ++rail) {
    rank.host.inflict(outage, rail);
  }
  rank.peer.meet();
}
void end_outage(const Rank& rank) {
  rank.peer.meet();
  for (int rail = 0; rank.index == 1 && rail < std::ssize(rank.host.rails); ++rail) {
    rank.host.restore(rail);
  }
}

using OutageOfEveryNic = testing::TestWithParam<Outage>;
INSTANTIATE_TEST_SUITE_P(As, OutageOfEveryNic, testing::Values(Outage::down, Outage::black_hole),
                         [](const auto& outage) {
                           return outage.param == Outage::down ? "Down" : "BlackHole";
                         });

// Labels: slow
TEST_P(OutageOfEveryNic, OnlyDelaysTransfersInBothDirections) {
  run_with_failover(on_rails(2), [](Rank& rank, Session& session) {
    Connection forth = session.open(rank), back = session.open(rank.peer, rank.index == 1);
    transfer(forth, MiB);
    transfer(back, MiB);
    Stream first(forth, large_plan()), second(back, large_plan());
    until("both streams are under way", [&] {
      if (!first.is_under_way()) first.step();
      if (!second.is_under_way()) second.step();
      return first.is_under_way() && second.is_under_way();
    });
    begin_outage(rank, GetParam());
    throughout(8s, [&] {
      EXPECT_FALSE(first.step());
      EXPECT_FALSE(second.step());
    });
    end_outage(rank);
    run_streams({&first, &second});
  });
}

TEST_P(OutageOfEveryNic, WithAnAbortInItLeavesTheWorkerUsable) {
  run_with_failover(on_rails(2), [](Rank& rank, Session& session) {
    Connection connection = session.open(rank), aborted = session.open(rank);
    transfer(connection, MiB);
    Region region(connection, MiB), abandoned(aborted, MiB);
    if (connection.sends()) write_payload(region.bytes(), 1);
    Request* request = nullptr;
    if (!connection.sends()) {
      aborted.post(abandoned.all());
      request = connection.post(region.all());
    }
    rank.peer.meet();
    for_a_while([] {});
    begin_outage(rank, GetParam());
    abandoned.dereg();
    if (connection.sends()) request = connection.post(region.all());
    throughout(500ms, [&] { EXPECT_FALSE(connection.done(request)); });
    end_outage(rank);
    connection.wait(request);
    expect_payload(region.bytes(), MiB, 1);
    Connection fresh = session.open(rank);
    transfer(fresh, MiB);
  });
}

// The receiver is paused as soon as its deregMr has closed the endpoints to which another
// connection's sender is writing. The sender's writes fail until the receiver resumes.
// Labels: slow
TEST(Pause, JustAfterAnAbortFailsNoOtherConnection) {
  constexpr std::size_t kSize = 8 * MiB;
  Job job = on_rails(2);
  job.network.megabits = 100;
  run_with_failover(job, [&](Rank& rank, Session& session) {
    Connection busy = session.open(rank), aborted = session.open(rank);
    transfer(busy, 256 * KiB);
    Region region(busy, kSize), abandoned(aborted, MiB);
    if (busy.sends()) write_payload(region.bytes(), 1);
    if (!busy.sends()) aborted.post(abandoned.all());
    Request* request = busy.post(region.all());
    until("the message is part-way", [&] {
      EXPECT_FALSE(busy.done(request));
      return rank.host.bytes_carried(0) > MiB / 2;
    });
    if (busy.sends()) {
      const pid_t paused = await_paused_peer(rank);
      throughout(6s, [&] { EXPECT_FALSE(busy.done(request)); });
      kill(paused, SIGCONT);
    } else {
      abandoned.dereg();
      pause_self(rank);
    }
    busy.wait(request);
    expect_payload(region.bytes(), kSize, 1);
  });
}

Job giving_up_after_3_s() {
  Job job = on_rails(2);
  job.environment["WEFT_PEER_TIMEOUT"] = "3";
  return job;
}

// Labels: needs-tcp, slow
TEST(BlockedData, WhileKeepalivesPassEndsInAnErrorThatSuggestsTheMtu) {
  SKIP_ON_EFA("the emulator has no MTU");
  run_failover(giving_up_after_3_s(), [](Rank& rank, Connection& connection) {
    transfer(connection, MiB);
    rank.peer.meet();
    for (const int rail : {0, 1}) rank.host.drop_large_frames(rail);
    rank.peer.meet();
    const Region region(connection, MiB);
    if (connection.sends()) write_payload(region.bytes(), 1);
    EXPECT_EQ(connection.outcome(region.all()), Result::remote_error);
    expect_partial_payload(region.bytes(), 1);
    take_rail_events();
    expect_one_warning(
        {connection.sends() ? "our data has not reached it" : "does not reach us", "MTU"});
    rank.peer.meet();
  });
}

// The ranks call often enough that the backstop never finds them idle, and so rarely that their own
// progress passes would not give the rail up before the peer timeout.
// Labels: needs-tcp, slow
TEST(BlockedData, OnOneRailFailsOverEvenIfTheCallerPollsSlowly) {
  SKIP_ON_EFA("the emulator has no MTU");
  run_failover(on_rails(2), [](Rank& rank, Connection& connection) {
    transfer(connection, MiB);
    rank.peer.meet();
    rank.host.drop_large_frames(0);
    rank.peer.meet();
    const Region region(connection, MiB);
    if (connection.sends()) write_payload(region.bytes(), 1);
    Request* request = connection.post(region.all());
    while (!connection.done(request) && !testing::Test::HasFailure())
      std::this_thread::sleep_for(std::chrono::milliseconds(7));
    expect_payload(region.bytes(), MiB, 1);
    rank.peer.meet();
  });
}

// The parameter is the rank whose NICs all refuse admin commands when it aborts another
// connection. That rank has no endpoint for data afterwards, although the network is sound.
using NoEndpoints = testing::TestWithParam<int>;
INSTANTIATE_TEST_SUITE_P(At, NoEndpoints, testing::Values(0, 1),
                         [](const auto& rank) { return rank.param == 0 ? "Sender" : "Receiver"; });

// Labels: needs-efa, slow
TEST_P(NoEndpoints, IsASystemErrorThereAndARemoteErrorAtThePeer) {
  Job job = giving_up_after_3_s();
  job.machine = {"--profile=p5"};
  run_with_failover(job, [](Rank& rank, Session& session) {
    const bool at_fault = rank.index == GetParam();
    Connection connection = session.open(rank), aborted = session.open(rank.peer, !at_fault);
    transfer(connection, MiB);
    Region region(connection, MiB), abandoned(aborted, MiB);
    rank.peer.meet();
    if (at_fault) {
      aborted.post(abandoned.all());
      for (const int rail : {0, 1}) rank.host.machine->stall_admin(rank.host.first_nic + rail, 0s);
      abandoned.dereg();
    }
    rank.peer.meet();
    EXPECT_EQ(connection.outcome(region.all()),
              at_fault ? Result::system_error : Result::remote_error);
    take_rail_events();
    expect_one_warning({at_fault ? "dmesg" : "Remedy"});
    rank.peer.meet();
    for (const int rail : {0, 1}) rank.host.restore(rail);
    Connection fresh = session.open(rank);
    transfer(fresh, MiB);
  });
}

}  // namespace
}  // namespace weft::test
