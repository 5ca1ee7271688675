// Tests of the harness itself: whatever goes wrong in a rank must fail the test.
// Labels of every test here: no-network
#include <gtest/gtest-spi.h>

#include <csignal>

#include "plugin/harness/buffer.h"
#include "plugin/harness/job.h"
#include "plugin/harness/log.h"

namespace weft::test {
namespace {

// Runs a job with this role, and returns the text of the one failure that the harness reports.
std::string failure_of(const Role& role) {
  const Role stuck = [](Rank& rank) { rank.peer.hear<char>(); };
  testing::TestPartResultArray results;
  {
    const testing::ScopedFakeTestPartResultReporter reporter(&results);
    const Role reported = [&](Rank& rank) {
      // The reporter captures the test's failures in the parent, but the forked rank must report
      // its own normally, so it destroys its copy of the reporter. The rank exits without unwinding
      // this stack, so the copy is not destroyed twice.
      reporter.~ScopedFakeTestPartResultReporter();
      role(rank);
    };
    run({}, {reported, stuck});
  }
  return results.size() == 1 && results.GetTestPartResult(0).failed()
             ? results.GetTestPartResult(0).message()
             : "";
}

TEST(Harness, ReportsAFailedCheckWithItsMessage) {
  EXPECT_PRED2(contains, failure_of([](Rank&) { ADD_FAILURE() << "the reason"; }), "the reason");
}

TEST(Harness, ReportsACrash) {
  EXPECT_PRED2(contains, failure_of([](Rank&) { raise(SIGKILL); }), "rank 0 died");
}

TEST(Harness, ReportsAWarningThatNobodyExpected) {
  const Role warn = [](Rank&) { record_log(abi::LogLevel::warn, abi::kLogAll, "", 0, "oops"); };
  EXPECT_PRED2(contains, failure_of(warn), "no such warning");
}

TEST(Harness, ReportsOneWrongByte) {
  const Role damage = [](Rank&) {
    const Buffer buffer(MiB);
    write_payload(buffer.bytes(), 5);
    buffer.bytes()[MiB - 2] ^= std::byte{1};
    expect_payload(buffer.bytes(), MiB, 5);
  };
  EXPECT_PRED2(contains, failure_of(damage), "byte 1048574 of");
}

TEST(Harness, ReportsAWriteJustOutsideABuffer) {
  for (const int offset : {-1, 100}) {
    const Role stray = [&](Rank&) { Buffer(100, 3).bytes().data()[offset] = std::byte{1}; };
    EXPECT_PRED2(contains, failure_of(stray), " is 1, not ");
  }
}

// Labels: needs-sanitizer
TEST(Harness, ReportsASanitizersFinding) {
  if (!kSanitized) GTEST_SKIP() << "this build has no sanitizer";
  const Role misbehave = [](Rank&) {
    static char* volatile shared;
    const auto race_and_leak = [] {
      for (int i = 0; i < 100; ++i) shared = new char;
    };
    std::thread other(race_and_leak);
    race_and_leak();
    other.join();
    EXPECT_NE(shared, nullptr);
  };
  EXPECT_PRED2(contains, failure_of(misbehave), "Sanitizer: ");
}

}  // namespace
}  // namespace weft::test
