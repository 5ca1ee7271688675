// Tests that a faulty plugin or a lost rank ends `weft bench` with an error that says what
// happened.
#include <gmock/gmock.h>

#include <csignal>

#include "bench/command.h"

namespace weft::bench::test {
namespace {

using testing::HasSubstr;

constexpr const char* kEndless = "bench all-reduce --ranks 3 -e 8 -n 1000000000 --timeout ";

Outcome with_fault(const std::string& fault, const std::string& arguments) {
  return weft("bench --plugin tests/bench/faulty_plugin.so " + arguments, {{"FAULT", fault}});
}

TEST(FlippedBit, FailsEachCollectiveInPlaceAndOutOfPlace) {
  for (const std::string mode : {"all-reduce", "all-to-all"}) {
    const Outcome run = with_fault("flip", mode + " --ranks 3 -b 1K -e 1K -n 1 -w 0");
    EXPECT_EQ(run.status, 1) << mode;
    ASSERT_EQ(run.rows().size(), 1) << run.err;
    EXPECT_GT(std::stoi(run.rows()[0].at(8)), 0) << run.out;
    EXPECT_GT(std::stoi(run.rows()[0].at(12)), 0) << run.out;
    EXPECT_THAT(run.out, HasSubstr(" FAILED\n"));
  }
}

TEST(FlippedBit, EndsASoakAtOnce) {
  const Outcome run = with_fault("flip", "all-reduce -b 1K -e 1K --soak 86400");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.out, testing::AllOf(HasSubstr(" FAILED\n"), HasSubstr("operations   : 2\n")));
}

TEST(FlippedBit, IsCountedOnceInEachMessage) {
  for (const auto& [arguments, wrong] : Variables{{"bandwidth -e 1K -n 5", "5"},
                                                  {"latency -e 8 -n 3 -w 0", "6"},
                                                  {"connect --connections 4", "8"}}) {
    const Outcome run = with_fault("flip", arguments);
    EXPECT_EQ(run.status, 1) << arguments;
    EXPECT_THAT(run.out, HasSubstr("values : " + wrong + " FAILED")) << run.err;
  }
}

TEST(NullRequest, IsRetriedUntilThePluginAccepts) {
  for (const std::string mode : {"all-reduce", "all-to-all", "latency", "bandwidth"}) {
    const Outcome run = with_fault("busy", mode + " -b 2M -e 2M -n 3 -w 0");
    EXPECT_EQ(run.status, 0) << mode << run.err;
    EXPECT_THAT(run.out, HasSubstr("Plugin Faulty"));
  }
}

TEST(WrongReceivedSize, EndsTheRunWithAnError) {
  const Outcome run = with_fault("short", "rate -e 8");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("rank 0 sent 8 bytes, but the plugin's test reported 7"));
}

TEST(PluginError, NamesTheCallAndTheResult) {
  const Outcome run = with_fault("error", "bandwidth");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("rank 0: the plugin's isend returned ncclSystemError"));
}

TEST(Timeout, SaysWhichTransferStalled) {
  const Outcome run = with_fault("stall", "all-reduce -e 8 --timeout 2");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("2 s (--timeout) while waiting for an all-reduce of 8 bytes"));
}

TEST(Timeout, EndsACallThatBlocks) {
  const Outcome run = with_fault("block", "latency --timeout 2");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("(--timeout) while waiting for the plugin to connect to rank"));
}

TEST(Timeout, EndsARankThatIsStopped) {
  Command command(std::string(kEndless) + "2");
  command.await_output("#wrong");
  kill(command.children().at(0), SIGSTOP);
  const Outcome run = command.finish();
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("no progress for 2 s"));
}

TEST(KilledRank, EndsTheOtherRanks) {
  Command command(std::string(kEndless) + "600");
  command.await_output("#wrong");
  kill(command.children().at(0), SIGKILL);
  const Outcome run = command.finish();
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, testing::ContainsRegex("rank [0-2] died of signal 9"));
}

TEST(KilledParent, LeavesNoRankRunning) {
  Command command(std::string(kEndless) + "600");
  command.await_output("#wrong");
  ASSERT_EQ(command.children().size(), 3);
  kill(command.pid(), SIGKILL);
  EXPECT_EQ(command.finish().status, 128 + SIGKILL);
  EXPECT_THAT(command.children(), testing::IsEmpty());
}

// A library that Debian's libfabric loads installs a handler that catches SIGTERM and exits with
// status 1. The weft command must remove that handler, so that its parent sees it die of the
// signal.
TEST(Sigterm, KillsTheCommandWithTheDefaultAction) {
  Command command(std::string(kEndless) + "600");
  command.await_output("#wrong");
  kill(command.pid(), SIGTERM);
  EXPECT_EQ(command.finish().status, 128 + SIGTERM);
}

}  // namespace
}  // namespace weft::bench::test
