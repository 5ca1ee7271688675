// Tests of what the plugin asks of libfabric, and how it treats unusual answers.
#include <unistd.h>

#include <list>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"
#include "plugin/layer/layer.h"

namespace weft::test {
namespace {

void run_on_layer(const Job& job, const Role& role) {
  run_alone(job, [&](Rank& rank) {
    const auto resident = Plugin::load(kLibrary);
    layer::install(kLibrary);
    role(rank);
  });
}

void connect_and_transfer(Session& session) {
  Ends ends = session.connect_to_self();
  stream(ends.sender, ends.receiver, plan_of({8, 64 * KiB}));
}

TEST(Libfabric, AnUnknownErrorOfALaterSendIsPrintedAndFailsAnEarlierSend) {
  run_on_layer({}, [](Rank& rank) {
    Session session;
    Ends ends = session.connect_to_self();
    const Region source(ends.sender, 50'000), target(ends.receiver, 100'000);
    layer::swallow_payloads();
    ends.receiver.post(target.slice(0, 50'000));
    ends.receiver.post(target.slice(50'000, 50'000));
    Request* earlier = ends.sender.post(source.all());
    ends.sender.post(source.slice(0, 43'210));
    EXPECT_FALSE(ends.sender.done(earlier));

    layer::fail_last_payload(987, 9876);
    EXPECT_EQ(ends.sender.outcome(earlier), Result::remote_error);
    expect_one_warning({"send connection to", ":" + std::to_string(getpid()), rank.host.rails[0],
                        "43210 bytes", "error 987", "provider code 9876", layer::kProviderText});
    EXPECT_EQ(ends.sender.outcome(source.all()), Result::remote_error);
  });
}

TEST(Libfabric, ThatIsTooOldToOfferAnythingIsNamedWithTheVersionNeeded) {
  run_on_layer({.environment = {{"FI_PROVIDER", "absent"}}}, [](Rank&) {
    layer::claim_version(1, 11);
    EXPECT_EQ(init_failure(), Result::system_error);
    expect_one_warning({"libfabric 1.11", "1.17 or later"});
  });
}

TEST(Libfabric, IsAskedAboutHardwareOnlyForTheFirstCommunicator) {
  run_on_layer({}, [](Rank&) {
    std::list<Session> sessions(1);
    layer::arm({"getinfo", "fabric", "domain"}, 1);
    for (int i = 0; i < 200; ++i) connect_and_transfer(sessions.emplace_back());
    EXPECT_EQ(layer::disarm(), "");
  });
}

TEST(Libfabric, HoldsNoMoreObjectsAfterCommunicatorsHaveComeAndGone) {
  run_on_layer({.environment = {{"WEFT_WORKERS", "1"}}}, [](Rank&) {
    Session lasting;
    connect_and_transfer(lasting);
    const layer::Objects before = layer::open_objects();
    EXPECT_TRUE(before.contains("mr_regattr"));
    for (int i = 0; i < 20; ++i) {
      Session passing;
      connect_and_transfer(passing);
    }
    EXPECT_EQ(layer::open_objects(), before);
  });
}

// A registered page may be withheld from a forked child, with whatever else lies on it, so the
// plugin's own buffers must not share pages with the application's data.
TEST(Libfabric, IsGivenInternalBuffersThatEachBeginAPage) {
  run_on_layer({}, [](Rank&) {
    Session session;
    session.connect_to_self();
    const std::vector<std::uintptr_t> addresses = layer::registered_addresses();
    EXPECT_FALSE(addresses.empty());
    for (const std::uintptr_t address : addresses) EXPECT_EQ(address % getpagesize(), 0U);
  });
}

// Labels: needs-efa, efa-mode
TEST(EfaMode, IsTheNextBestIfTheBestIsRefusedAnEndpoint) {
  run_on_layer({.machine = {"--profile=p5"}}, [](Rank&) {
    if (libfabric_version() < kFirstWithDirectFabric) GTEST_SKIP() << "it needs efa-direct";
    layer::arm({"endpoint"}, 1);
    Session session;
    const std::string lines = testing::PrintToString(take_info(abi::kLogInit | abi::kLogNet));
    EXPECT_PRED2(contains, lines, "efa-direct fabric: fi_endpoint failed");
    EXPECT_PRED2(contains, lines, "fabric efa, RDMA protocol");
    connect_and_transfer(session);
  });
}

}  // namespace
}  // namespace weft::test
