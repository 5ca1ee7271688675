// Tests of when the settings and NCCL's release allow standing grants.
// Labels of every test here: needs-efa, start-up
#include "plugin/harness/log.h"
#include "plugin/harness/session.h"

namespace weft::test {
namespace {

// The harness exports no ncclGetVersion, so the ABI version alone must show that NCCL is 2.28
// or 2.29.
constexpr int kNetOfCheckedReleases = 11;
constexpr const char* kLlBuffers = "NCCL_ALLOC_P2P_NET_LL_BUFFERS";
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
    for (const char* sharing : {"NCCL_NET_SHARED_COMMS", "NCCL_NET_SHARED_BUFFERS"}) {
      setenv(sharing, "0", 1);
      expect_start_to_say(kAllowed);
      unsetenv(sharing);
    }
    expect_start_to_say("no standing grants, because NCCL_ALLOC_P2P_NET_LL_BUFFERS");
    unsetenv(kLlBuffers);
    expect_start_to_say("no standing grants, because NCCL_ALLOC_P2P_NET_LL_BUFFERS");
  });
}

}  // namespace
}  // namespace weft::test
