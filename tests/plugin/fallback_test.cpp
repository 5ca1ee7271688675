// Tests of what standard error says when init fails, and NCCL goes on over another network.
#include "common/text.h"
#include "plugin/harness/log.h"
#include "plugin/harness/session.h"

namespace weft::test {
namespace {

enum class Notice { none, once };

// Makes init fail twice, and checks whether the plugin prints its warning directly to standard
// error once or never, as `notice` says. init is made to fail with FI_PROVIDER, because the plugin
// takes any WEFT_ variable as a sign that the user wants Weft, and would then print the warning.
void expect_stderr(Notice notice, const Environment& variables, const efa::Options& machine = {}) {
  SCOPED_TRACE(testing::PrintToString(variables));
  run_alone({.machine = machine}, [&](Rank&) {
    for (const char* name :
         {"NCCL_DEBUG", "NCCL_DEBUG_FILE", "NCCL_DEBUG_SUBSYS", "NCCL_NET", "NCCL_NET_PLUGIN"}) {
      unsetenv(name);
    }
    for (const std::string& name : variables_starting("WEFT_")) unsetenv(name.c_str());
    setenv("FI_PROVIDER", "absent", 1);
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    testing::internal::CaptureStderr();
    for (const int version : {abi::kOldestNet, abi::kNewestNet}) init_failure(version);
    const std::string printed = testing::internal::GetCapturedStderr();
    // The tests' logger also prints to standard error, but its lines start with the level.
    Lines notices;
    for (const std::string_view line : split(printed, '\n')) {
      if (line.starts_with("NET/Weft")) notices.emplace_back(line);
    }
    const Lines warnings = take_warnings();
    ASSERT_EQ(warnings.size(), 2U);
    EXPECT_EQ(notices, notice == Notice::none ? Lines{} : Lines{warnings.front()});
  });
}

TEST(Fallback, IsAnnouncedOnceIfWeftWasAskedFor) {
  expect_stderr(Notice::once, {{"NCCL_NET_PLUGIN", "weft"}});
  expect_stderr(Notice::once, {{"NCCL_NET", "weft"}});
  expect_stderr(Notice::once, {{"WEFT_WORKERS", "many"}});
}

// Labels: needs-efa
TEST(Fallback, IsAnnouncedOnAHostWithEfa) { expect_stderr(Notice::once, {}, {"--profile=p5"}); }

TEST(Fallback, IsSilentWhereNobodyExpectsWeft) {
  expect_stderr(Notice::none, {{"NCCL_NET", "Socket"}});
  if (!on_efa()) expect_stderr(Notice::none, {});
}

TEST(Fallback, IsAnnouncedOnStderrUnlessNcclsLogShowsWarnings) {
  const auto with = [](Environment variables) {
    variables.emplace("NCCL_NET_PLUGIN", "weft");
    return variables;
  };
  expect_stderr(Notice::none, with({{"NCCL_DEBUG", "warn"}}));
  expect_stderr(Notice::none, with({{"NCCL_DEBUG", "INFO"}, {"NCCL_DEBUG_SUBSYS", "GRAPH,init"}}));
  expect_stderr(Notice::once, with({{"NCCL_DEBUG", "VERSION"}}));
  expect_stderr(Notice::once, with({{"NCCL_DEBUG", "INFO"}, {"NCCL_DEBUG_SUBSYS", "^ALL"}}));
  expect_stderr(Notice::once, with({{"NCCL_DEBUG", "INFO"}, {"NCCL_DEBUG_FILE", "/dev/null"}}));
}

}  // namespace
}  // namespace weft::test
