// Tests that NCCL's LL and LL128 protocols never reach a NIC that cannot keep their bytes in order.
#include <dlfcn.h>

#include "common/format.h"
#include "common/text.h"
#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

constexpr const char* kStub = "tests/plugin/environment_plugin.so";
constexpr const char* kOtherTuner = "tests/plugin/other_tuner.so";
constexpr const char* kProto = "NCCL_PROTO";
constexpr const char* kShared = "NCCL_NET_SHARED_BUFFERS";
constexpr const char* kThreshold = "NCCL_P2P_LL_THRESHOLD";
// The version of the ABI that NCCL 2.20 to 2.23 use.
constexpr int kNetOf2p20To2p23 = 8;

Job on_tcp(const Environment& settings, int version = abi::kNewestNet) {
  return {.environment = settings, .version = version};
}

Job on_machine(const efa::Options& machine, const Environment& settings,
               int version = abi::kNewestNet) {
  return {.environment = settings, .version = version, .machine = machine};
}

Job on_p4d(const Environment& settings, int version = abi::kNewestNet) {
  return on_machine({"--profile=p4d"}, settings, version);
}

void run_session(const Job& job, const std::function<void(Session&)>& body) {
  SCOPED_TRACE(testing::PrintToString(job.machine) + testing::PrintToString(job.environment));
  run_alone(job, [&](Rank&) {
    if (job.environment.contains("NCCL_ENV_PLUGIN")) {
      // The stub is loaded before the session starts, because NCCL loads its environment plugin
      // before the net plugin.
      ASSERT_NE(dlopen(kStub, RTLD_NOW | RTLD_LOCAL), nullptr) << dlerror();
    }
    Session session(job.version);
    body(session);
  });
}

void expect_refusal(Session& session, const std::string& named) {
  EXPECT_EQ(session.connect_failure(session.listen().handle), Result::invalid_usage);
  expect_one_warning({named, "wrong sums"});
}

// Checks that init succeeds, and that connect is refused with a warning that contains `named`. The
// refusal must not come from init, because NCCL would then fall back to its own sockets.
void expect_refused(const Job& job, const std::string& named) {
  run_session(job, [&](Session& session) { expect_refusal(session, named); });
}

// Checks that a connection can be made and used under the job's settings. `afterwards` holds the
// values that these environment variables must have after init, with "" for one that is unset.
void expect_allowed(const Job& job, const Environment& afterwards = {}) {
  run_session(job, [&](Session& session) {
    for (const auto& [name, value] : afterwards) EXPECT_EQ(environment(name.c_str()), value);
    Ends ends = session.connect_to_self();
    stream(ends.sender, ends.receiver, plan_of({8}));
  });
}

// Labels: needs-efa
TEST(EfaOrdering, AllowsLlOnlyWhereTheNicConfirmsOrderingOrTheInstanceIsExempt) {
  const Environment untouched{{kProto, ""}}, simple{{kProto, "simple"}, {kThreshold, ""}};
  expect_allowed(on_machine({"--profile=p5"}, {}), untouched);
  expect_allowed(on_machine({"--profile=p5"}, {{"WEFT_FABRIC", "efa"}}), untouched);
  expect_allowed(on_machine({"--profile=p5"}, {{kProto, "LL128"}, {kShared, "0"}}),
                 {{kProto, "LL128"}, {kThreshold, ""}});
  expect_allowed(on_machine({"--profile=p5en"}, {}), untouched);
  expect_allowed(on_machine({"--profile=p5", "--confirms-128=no"}, {}), simple);
  expect_allowed(on_machine({"--profile=p5en", "--instance=p6-b200.48xlarge"}, {}), simple);
  expect_allowed(on_machine({"--profile=p5en"}, {{"WEFT_PROTOCOL", "tagged"}}), simple);
  expect_allowed(on_p4d({}), simple);
  expect_allowed(on_p4d({{"WEFT_PROTOCOL", "rdma"}}), simple);
  expect_allowed(on_p4d({{kProto, ""}, {"NCCL_GRAPH_FILE", "graph.xml"}}), simple);
  expect_allowed(on_p4d({{kProto, "^LL,LL128"}}), {{kProto, "^LL,LL128"}});
}

// Labels: needs-efa
TEST(EfaOrdering, RefusesAnUnsafeProtocolAtConnect) {
  for (const char* forced : {"LL", "^LL", "^LL128", "allreduce:Simple"})
    expect_refused(on_p4d({{kProto, forced}}), formatted("NCCL_PROTO={} ", forced));
}

// Labels: needs-efa
TEST(EfaOrdering, KeepsSendsWithUnsharedBuffersFromUsingLl) {
  expect_allowed(on_p4d({{kShared, "0"}}), {{kThreshold, "0"}, {kShared, "0"}});
  expect_allowed(on_p4d({{kShared, "yes"}}), {{kThreshold, "0"}});  // NCCL reads "yes" as 0.
  expect_allowed(on_p4d({{kShared, "1"}}), {{kThreshold, ""}});
}

// Labels: needs-efa
TEST(EfaOrdering, RefusesSendsByLlThatTheUserAsksFor) {
  for (const char* threshold : {"4096", "-1"})
    expect_refused(on_p4d({{kShared, "0"}, {kThreshold, threshold}}), kShared);
  for (const char* name : {"NCCL_ALLOC_P2P_NET_LL_BUFFERS", "NCCL_NCCL_ALLOC_P2P_NET_LL_BUFFERS"})
    expect_refused(on_p4d({{name, "1"}}), name);
  expect_allowed(on_p4d({{"NCCL_ALLOC_P2P_NET_LL_BUFFERS", "1"}, {kThreshold, "0"}}));
}

// Labels: needs-efa
TEST(EfaOrdering, CountsValuesThatNcclMayHaveCachedForAnEarlierCommunicator) {
  run_session(on_p4d({}), [](Session&) {
    setenv(kShared, "0", 1);
    setenv(kThreshold, "0", 1);
    Session later;
    expect_refusal(later, kShared);
  });
  run_session(on_p4d({{kShared, "0"}, {kThreshold, "64"}}), [](Session&) {
    unsetenv(kShared);
    Session later;
    expect_refusal(later, kShared);
  });
}

// Labels: needs-efa
TEST(EfaOrdering, SeesSettingsThatChangeWithoutAnotherInit) {
  run_session(on_p4d({}, 10), [](Session& session) {
    unsetenv(kProto);
    expect_refusal(session, "NCCL_PROTO unset");
  });
  run_session(on_p4d({{kProto, "LL"}}), [](Session& session) {
    // NCCL has already read NCCL_PROTO for this communicator, so the change helps only the next
    // one.
    setenv(kProto, "simple", 1);
    expect_refusal(session, "NCCL_PROTO=LL");
    Session().connect_to_self();
  });
}

// Labels: needs-efa
TEST(EfaOrdering, AsksNcclsEnvironmentPlugin) {
  expect_refused(on_p4d({{"NCCL_ENV_PLUGIN", kStub}}), "NCCL_PROTO unset");
  expect_allowed(on_p4d({{"NCCL_ENV_PLUGIN", kStub}, {"STUB_NCCL_PROTO", "Simple"}}));
}

// Labels: needs-efa
TEST(EfaOrdering, OfTheHostsNicsIsNotImposedOnTcp) {
  run_alone(on_p4d({{"FI_PROVIDER", "tcp"}}), [](Rank&) {
    unsetenv("WEFT_RAILS");
    const Session session;
    EXPECT_PRED2(contains, testing::PrintToString(take_info(abi::kLogInit | abi::kLogNet)),
                 "provider tcp");
    EXPECT_EQ(environment(kProto), "");
  });
}

class TcpOrdering : public testing::Test {
  void SetUp() override { SKIP_ON_EFA("this is about a provider over TCP"); }
};

// Labels: needs-tcp
TEST_F(TcpOrdering, AllowsLlAndRefusesLl128) {
  expect_allowed(on_tcp({{kShared, "0"}}), {{kProto, ""}, {kThreshold, ""}});
  for (const char* allowed : {"LL", "^LL128", "allreduce:LL"})
    expect_allowed(on_tcp({{kProto, allowed}}));
  for (const char* forced : {"simple,ll128", "^LL", "Simple;broadcast:LL128"})
    expect_refused(on_tcp({{kProto, forced}}), "LL128 protocol");
}

// Labels: needs-tcp
TEST_F(TcpOrdering, KeepsAGraphFileFromEnablingLl128) {
  expect_allowed(on_tcp({{"NCCL_GRAPH_FILE", "graph.xml"}}), {{kProto, "^LL128"}});
  expect_refused(on_tcp({{"NCCL_GRAPH_FILE", "graph.xml"}, {kProto, "allreduce:LL"}}), "GRAPH");
}

// Labels: needs-tcp
TEST_F(TcpOrdering, ReadsNcclProtoAsTheCallingReleaseDoes) {
  const Environment lists{{kProto, "^LL128;allreduce:Simple"}};
  expect_allowed(on_tcp(lists, kNetOf2p20To2p23 + 1));
  expect_refused(on_tcp(lists, kNetOf2p20To2p23), "LL128 protocol");
}

// Labels: needs-tcp
TEST_F(TcpOrdering, RefusesWhatLetsOlderReleasesDisregardNcclProto) {
  for (const auto& [name, value] : Environment{
           {"NCCL_ALGO", "Tree"}, {"NCCL_TUNER_PLUGIN", kOtherTuner}, {kProto, "simple "}}) {
    expect_refused(on_tcp({{name, value}}, kNetOf2p20To2p23), name);
    expect_allowed(on_tcp({{name, value}}, kNetOf2p20To2p23 + 1));
  }
  expect_allowed(
      on_tcp({{"NCCL_ALGO", "Tree,Ring"}, {"NCCL_TUNER_PLUGIN", "weft"}}, kNetOf2p20To2p23));
  expect_allowed(on_tcp({{"NCCL_ALGO", "Tree"}}, abi::kOldestNet));
  expect_allowed(on_tcp({{kProto, ""}}, kNetOf2p20To2p23), {{kProto, "simple"}});
}

// Labels: needs-tcp
TEST_F(TcpOrdering, AllowsATunerSettingThatLoadsNoOtherMakersTuner) {
  for (const char* harmless : {"/opt/removed/libnccl-ofi-tuner.so", "none", kStub})
    expect_allowed(on_tcp({{"NCCL_TUNER_PLUGIN", harmless}}, kNetOf2p20To2p23));
}

// Labels: needs-tcp
TEST_F(TcpOrdering, KeepsOlderReleasesFromLoadingATunerByItsDefaultName) {
  run_alone(on_tcp({}, kNetOf2p20To2p23), [](Rank&) {
    // The other tuner's soname is libnccl-tuner.so, which is NCCL's default name for a tuner. Once
    // it is loaded, dlopen finds it by that name as if it were on the library path.
    ASSERT_NE(dlopen(kOtherTuner, RTLD_NOW | RTLD_LOCAL), nullptr) << dlerror();
    Session session(kNetOf2p20To2p23);
    EXPECT_EQ(environment("NCCL_TUNER_PLUGIN"), "none");
    session.connect_to_self();
  });
}

// Labels: needs-tcp, data-path
TEST_F(TcpOrdering, RefusesAPeerWhoseSettingsAreUnsafe) {
  run_pair({}, [](Rank& rank) {
    if (rank.index == 1) setenv(kProto, "LL128", 1);
    Session session;
    rank.peer.tell(session.listen().handle);
    EXPECT_EQ(session.connect_failure(rank.peer.hear<Handle>()), Result::invalid_usage);
    expect_one_warning({rank.index == 1 ? "wrong sums" : "the same NCCL variables"});
  });
}

}  // namespace
}  // namespace weft::test
