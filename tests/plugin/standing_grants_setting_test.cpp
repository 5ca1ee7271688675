// Tests of when the settings and NCCL's release allow standing grants, and of the setting that
// extends them to an all-to-all.
// Labels of every test here: needs-efa, start-up
#include <dlfcn.h>

#include "common/text.h"
#include "plugin/harness/log.h"
#include "plugin/harness/rings.h"

namespace weft::test {
namespace {

constexpr const char* kLlBuffers = "NCCL_ALLOC_P2P_NET_LL_BUFFERS";
constexpr const char* kSharedBuffers = "NCCL_NET_SHARED_BUFFERS";
constexpr const char* kGraphRegister = "NCCL_GRAPH_REGISTER";
constexpr const char* kAllToAll = "WEFT_ALL_TO_ALL_LL";
constexpr const char* kAllowed = "may use standing grants";

Job on_p5_with(const Environment& settings) {
  return {.environment = settings, .machine = {"--profile=p5"}};
}

void expect_start_to_say(const char* part, int version = kNetOfCheckedReleases) {
  const Session session(version);
  EXPECT_PRED2(contains, testing::PrintToString(take_info(abi::kLogInit | abi::kLogNet)), part);
}

TEST(StandingGrantsSetting, IsHonouredOnlyUnderAKnownRelease) {
  run_alone(on_p5_with({}), [](Rank&) {
    const auto resident = Plugin::load(kLibrary);
    expect_start_to_say(kAllowed);
    expect_start_to_say("no standing grants, because this NCCL is not a release", 12);
    setenv("WEFT_STANDING_GRANTS", "Off", 1);
    expect_start_to_say("no standing grants, because WEFT_STANDING_GRANTS is off");
    unsetenv("WEFT_STANDING_GRANTS");
    setenv("NCCL_NET_OPTIONAL_RECV_COMPLETION", "0", 1);
    expect_start_to_say("no standing grants, because NCCL_NET_OPTIONAL_RECV_COMPLETION");
    expect_start_to_say("no standing grants, because they need NCCL 2.24", 8);
  });
}

TEST(StandingGrantsSetting, IsOverruledForGoodOnceRingsMayShareAConnection) {
  run_alone(on_p5_with({{kLlBuffers, "1"}}), [](Rank&) {
    const auto resident = Plugin::load(kLibrary);
    for (const char* sharing : {"NCCL_NET_SHARED_COMMS", kSharedBuffers}) {
      setenv(sharing, "0", 1);
      expect_start_to_say(kAllowed);
      unsetenv(sharing);
    }
    expect_start_to_say("no standing grants, because NCCL_ALLOC_P2P_NET_LL_BUFFERS");
    unsetenv(kLlBuffers);
    expect_start_to_say("no standing grants, because NCCL_ALLOC_P2P_NET_LL_BUFFERS");
  });
}

TEST(AllToAllSetting, UnsharesBuffersAndStopsRegistrationOnlyWhenOnAndKeepsStandingGrants) {
  run_alone(on_p5_with({}), [](Rank&) {
    const auto resident = Plugin::load(kLibrary);
    const auto variables = {kSharedBuffers, "NCCL_LOCAL_REGISTER", kGraphRegister};
    expect_start_to_say(kAllowed);
    for (const char* name : variables) EXPECT_EQ(environment(name), "") << name;
    setenv(kAllToAll, "yes", 1);
    expect_start_to_say(kAllowed);
    for (const char* name : variables) EXPECT_EQ(environment(name), "0") << name;
  });
}

TEST(AllToAllSetting, IsIgnoredWithAWarningWhereItWouldBeUnsafeOrUseless) {
  const auto expect_ignored = [](Job job, int version, const char* cause) {
    job.environment[kAllToAll] = "yes";
    run_alone(job, [&](Rank&) {
      Session session(version);
      expect_one_warning({"ignores WEFT_ALL_TO_ALL_LL", cause});
      EXPECT_EQ(environment(kSharedBuffers), "");
      session.connect_to_self();
    });
  };
  expect_ignored({.machine = {"--profile=p4d"}}, kNetOfCheckedReleases, "order that LL needs");
  expect_ignored(on_p5_with({}), 8, "NCCL 2.24");
  expect_ignored(on_p5_with({{kGraphRegister, "1"}}), kNetOfCheckedReleases, "GRAPH_REGISTER=1");
}

TEST(AllToAllSetting, WarnsIfAnEnvironmentPluginHidesTheVariables) {
  constexpr const char* kHiding = "tests/plugin/environment_plugin.so";
  run_alone(on_p5_with({{kAllToAll, "yes"}, {"NCCL_ENV_PLUGIN", kHiding}}), [&](Rank&) {
    ASSERT_NE(dlopen(kHiding, RTLD_NOW | RTLD_LOCAL), nullptr) << dlerror();
    const Session session;
    expect_one_warning({"ignores WEFT_ALL_TO_ALL_LL", "environment plugin"});
  });
}

// NCCL itself would hang, with one end sending by LL and the other receiving by Simple.
TEST(AllToAllSetting, ThatDiffersBetweenRanksFailsConnect) {
  run_pair(on_p5_with({}), [](Rank& rank) {
    if (rank.index == 1) setenv(kAllToAll, "yes", 1);
    Session session;
    rank.peer.tell(session.listen().handle);
    EXPECT_EQ(session.connect_failure(rank.peer.hear<Handle>()), Result::invalid_usage);
    expect_one_warning({"the same WEFT_ALL_TO_ALL_LL"});
  });
}

}  // namespace
}  // namespace weft::test
