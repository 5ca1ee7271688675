// Tests that log lines give the job, the rank and the communicator.
#include <unistd.h>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

std::string warning_of_a_failure_in(Session& session) {
  Ends ends = session.connect_to_self();
  const Region region(ends.receiver, 8);
  ends.sender.close();
  EXPECT_EQ(ends.receiver.outcome(region.all()), Result::remote_error);
  const Lines warnings = take_warnings();
  EXPECT_EQ(warnings.size(), 1U);
  return warnings.at(0);
}

TEST(Names, AFailureGivesTheJobTheRankAndItsOwnCommunicatorOfTwoOnOneWorker) {
  const Job job{.environment = {{"SLURM_JOB_ID", "77\n120"},
                                {"RANK", "5"},
                                {"WORLD_SIZE", "8"},
                                {"WEFT_WORKERS", "1"},
                                {"WEFT_EVENTS_DIR", "none"}}};
  run_alone(job, [](Rank&) {
    const std::string self = ":" + std::to_string(getpid()) + " (rank 5) of job 77?120~0ea33c1c";
    Session first(abi::kNewestNet, 0xabc), second(abi::kNewestNet, 0xdef);
    EXPECT_PRED2(contains, warning_of_a_failure_in(second), self + ", in communicator 0xdef: ");
    EXPECT_PRED2(contains, warning_of_a_failure_in(first), self + ", in communicator 0xabc: ");
  });
}

TEST(Names, AFailureGivesNoCommunicatorWhereTheAbiHasNone) {
  run_alone({.environment = {{"WEFT_EVENTS_DIR", "none"}}}, [](Rank&) {
    Session session(10, 0xabc);
    EXPECT_FALSE(contains(warning_of_a_failure_in(session), "in communicator 0x"));
  });
}

}  // namespace
}  // namespace weft::test
