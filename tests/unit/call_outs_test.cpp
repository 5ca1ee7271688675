// Tests the queue of call-outs, which is work that must not run under a worker's lock.
#include "common/call_outs.h"

#include <gmock/gmock.h>

#include <future>
#include <string>
#include <thread>
#include <vector>

#include "common/log.h"

namespace weft {
namespace {

class CallOuts : public testing::Test {
 protected:
  CallOuts() {
    lines.clear();
    set_log_sink(
        [](Severity, const char* text, const std::source_location&) { lines.emplace_back(text); });
  }
  ~CallOuts() override { set_log_sink(nullptr); }

  static inline std::vector<std::string> lines;
};

TEST_F(CallOuts, LogLinesAreQueuedWhileAWorkerExistsAndKeepTheirOrder) {
  log(Severity::detail, "before");
  {
    const call_outs::Deferral worker;
    log(Severity::detail, "during");
  }
  log(Severity::detail, "after");
  EXPECT_THAT(lines, testing::ElementsAre("before"));
  call_outs::run_own();
  EXPECT_THAT(lines, testing::ElementsAre("before", "during", "after"));
}

TEST_F(CallOuts, ABlockedQueueDropsAFloodOfLinesButKeepsAnotherThreadsWarning) {
  const call_outs::Deferral worker;
  std::promise<void> unblock;
  call_outs::submit([unblocked = unblock.get_future().share()] { unblocked.wait(); });
  call_outs::run_in_background();
  for (int i = 0; i < 20000; ++i) log(Severity::detail, "flood");
  std::thread([] {
    // This thread has queued nothing yet, so run_own() must return without waiting for the blocked
    // call-out.
    call_outs::run_own();
    log(Severity::warning, "why the call failed");
  }).join();
  unblock.set_value();
  call_outs::run_all();

  ASSERT_THAT(lines.size(), testing::AllOf(testing::Gt(1000U), testing::Lt(5000U)));
  const std::size_t kept = lines.size() - 2;
  EXPECT_EQ(lines[kept], "why the call failed");
  EXPECT_THAT(lines.back(), testing::StartsWith("dropped " + std::to_string(20000 - kept) + " "));
}

}  // namespace
}  // namespace weft
