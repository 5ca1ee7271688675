// Tests of peers that die, freeze or are late, while the survivor has nothing on the wire that
// would reveal it. Also tests of when Weft ends a process that would hang.
#include <csignal>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

using DeadPeer = testing::TestWithParam<int>;
INSTANTIATE_TEST_SUITE_P(When, DeadPeer, testing::Values(SIGKILL, SIGSTOP), [](const auto& signal) {
  return signal.param == SIGKILL ? "Killed" : "Stopped";
});

// Labels: slow, data-path, dead-peer
TEST_P(DeadPeer, FailsBothDirectionsAndNoOtherPeer) {
  for (const bool sending : {true, false}) {
    const Job job{
        .network = {.rails = 2}, .environment = {{"WEFT_PEER_TIMEOUT", "2"}}, .victim = 1};
    run_pair(job, [&](Rank& rank) {
      Session session;
      Connection connection = session.open(rank.peer, sending == (rank.index == 0));
      transfer(connection, MiB);
      if (rank.index == 1) await_signal(rank);
      Ends other = session.connect_to_self();
      signal_peer(rank, GetParam());

      Region region(connection, MiB);
      EXPECT_EQ(connection.outcome(region.all()), Result::remote_error);
      expect_one_warning(GetParam() == SIGSTOP ? Lines{"silent for 2 s", "logs"} : Lines{"logs"});
      region.dereg();
      stream(other.sender, other.receiver, plan_of({8, MiB}));
    });
  }
}

// Makes a receive fail, and passes its connection and request to `afterwards`.
void after_a_failure(int version, const std::function<void(Connection&, Request*)>& afterwards) {
  Session session(version);
  Ends ends = session.connect_to_self();
  const Region region(ends.receiver, 8);
  Request* request = ends.receiver.post(region.all());
  ends.sender.close();
  EXPECT_EQ(ends.receiver.outcome(request), Result::remote_error);
  expect_one_warning();
  afterwards(ends.receiver, request);
}

// Keeps testing a request that has failed, as the proxy thread of NCCL 2.19 to 2.25 does.
void keep_testing(Connection& connection, Request* request, Clock::duration how_long) {
  const Clock::time_point end = Clock::now() + how_long;
  until("it is time to stop", [&] {
    EXPECT_EQ(connection.outcome(request), Result::remote_error);
    return Clock::now() > end;
  });
}

const Job kImpatient{.environment = {{"WEFT_PEER_TIMEOUT", "1"}}};
// When an error would make NCCL hang, Weft ends the process after WEFT_PEER_TIMEOUT, which is 1 s
// in kImpatient. A process that survives this longer wait has therefore been spared.
constexpr auto kPastTheGrace = 1300ms;

TEST(ErrorThatNcclRetries, EndsTheProcess) {
  run_alone(kImpatient, [](Rank&) {
    const auto retry = [](Connection& end, Request* request) { keep_testing(end, request, 30s); };
    EXPECT_EXIT(after_a_failure(8, retry), testing::ExitedWithCode(1),
                "would otherwise hang.*still repeating.*peer closed the connection");
  });
}

// Labels: data-path, abort
TEST(ErrorThatNcclRetries, SparesAProgramThatIsAborting) {
  run_alone(kImpatient, [](Rank&) {
    after_a_failure(8, [](Connection& end, Request* request) {
      for (int i = 0; i < 500; ++i) EXPECT_EQ(end.outcome(request), Result::remote_error);
      // The sleep stands for NCCL's abort, which makes no call while it waits for the host's other
      // ranks. Weft must not end the process meanwhile.
      std::this_thread::sleep_for(kPastTheGrace);
    });
  });
}

TEST(ErrorThatNcclDiscards, EndsTheProcessWithoutAFurtherCall) {
  run_alone(kImpatient, [](Rank&) {
    const auto hang = [](Connection&, Request*) { std::this_thread::sleep_for(30s); };
    EXPECT_EXIT(after_a_failure(10, hang), testing::ExitedWithCode(1),
                "would otherwise hang.*hides network errors.*peer closed the connection");
  });
}

TEST(ErrorThatNcclDiscards, SparesAProgramThatHasClosedTheConnection) {
  run_alone({.environment = {{"WEFT_PEER_TIMEOUT", "2"}}}, [](Rank&) {
    after_a_failure(10, [](Connection& end, Request*) {
      end.close();
      std::this_thread::sleep_for(1s + kPastTheGrace);
    });
  });
}

TEST(ExitOnError, EndsTheProcessAtOnceIfOnAndNeverIfOff) {
  run_alone(kImpatient, [](Rank&) {
    setenv("WEFT_EXIT_ON_ERROR", "yes", 1);
    EXPECT_EXIT(after_a_failure(abi::kNewestNet, [](Connection&, Request*) {}),
                testing::ExitedWithCode(1), "WEFT_EXIT_ON_ERROR is on");
    setenv("WEFT_EXIT_ON_ERROR", "no", 1);
    after_a_failure(
        8, [](Connection& end, Request* request) { keep_testing(end, request, kPastTheGrace); });
  });
}

// Labels: slow, data-path
TEST(LatePeer, IsWaitedForWithOneWarning) {
  const Job job{.network = {.rails = 2},
                .environment = {{"WEFT_PEER_TIMEOUT", "4"}, {"WEFT_STALL_WARNING", "1"}}};
  run_connected(job, [](Rank& rank, Connection& connection) {
    if (!connection.sends()) std::this_thread::sleep_for(5s);
    transfer(connection, MiB);
    const Lines warnings = take_warnings();
    if (!connection.sends()) return;
    ASSERT_EQ(warnings.size(), 1U);
    EXPECT_PRED2(contains, warnings[0], "has waited 1 s");
    EXPECT_PRED2(contains, warnings[0], rank.host.rails[0]);
  });
}

}  // namespace
}  // namespace weft::test
