// Tests of which values the WEFT_ variables accept, and of the messages for mistakes.
// Labels of every test here: start-up
#include "plugin/harness/log.h"
#include "plugin/harness/session.h"

namespace weft::test {
namespace {

TEST(Settings, ABadValueFailsInitAndSaysWhatIsAllowed) {
  struct Mistake {
    const char *name, *value, *allowed;
  };
  run_alone({}, [](Rank& rank) {
    const auto resident = Plugin::load(kLibrary);
    const std::string good = rank.host.device(1);
    std::string nine = good;
    for (int i = 1; i < 9; ++i) nine += "," + good;
    for (const auto& [name, value, allowed] : std::initializer_list<Mistake>{
             {"WEFT_EAGER_MAX", "8193", "8K"},
             {"WEFT_EAGER_MAX", "-1", "8K"},
             {"WEFT_EAGER_MAX", "12 monkeys", "8K"},
             {"WEFT_EAGER_MAX", "%s%n", "8K"},
             {"WEFT_STRIPE_MIN", "2G", "1G"},
             {"WEFT_STRIPE_MIN", "18446744073709552640", "1G"},  // This number is 1K modulo 2^64.
             {"WEFT_STRIPE_MIN", "18014398509481985K", "1G"},    // This size is 1K modulo 2^64.
             {"WEFT_WORKERS", "0", "16"},
             {"WEFT_WORKERS", "17", "16"},
             {"WEFT_WORKERS", "1.5", "16"},
             {"WEFT_CONNECT_TIMEOUT", "soon", "second"},
             {"WEFT_RAIL_TIMEOUT", "9", "milliseconds"},
             {"WEFT_FAILOVER", "maybe", "yes"},
             {"WEFT_BACKSTOP", "maybe", "yes"},
             {"WEFT_RAILS", nine.c_str(), "8"}}) {
      SCOPED_TRACE(std::string(name) + "=" + value);
      setenv(name, value, 1);
      EXPECT_EQ(init_failure(), Result::invalid_usage);
      expect_one_warning({name, value, allowed});
      unsetenv(name);
      setenv("WEFT_RAILS", good.c_str(), 1);
    }
    EXPECT_EQ(Session().devices().size(), 1U);
  });
}

TEST(Settings, ABadValueFailsInitInEveryVersion) {
  run_alone({.environment = {{"WEFT_WORKERS", "many"}}}, [](Rank&) {
    const auto resident = Plugin::load(kLibrary);
    for (int version = abi::kOldestNet; version <= abi::kNewestNet; ++version) {
      EXPECT_EQ(init_failure(version), Result::invalid_usage);
      expect_one_warning({"WEFT_WORKERS", "many"});
    }
  });
}

TEST(Settings, StrictEndsTheProcessOnlyIfInitFails) {
  run_alone({.environment = {{"WEFT_STRICT", " Yes\r"}}}, [](Rank&) {
    const auto start_with = [](const char* name, const char* value, int version) {
      setenv(name, value, 1);
      init_failure(version);
    };
    for (const int version : {abi::kOldestNet, abi::kNewestNet}) {
      EXPECT_EXIT(start_with("WEFT_RAILS", "absent0", version), testing::ExitedWithCode(1),
                  "absent0.*Remedy.*WEFT_STRICT is on");
      EXPECT_EXIT(start_with("WEFT_WORKERS", "many", version), testing::ExitedWithCode(1),
                  "WEFT_WORKERS.*WEFT_STRICT is on");
      EXPECT_EXIT(start_with("WEFT_STRICT", "very", version), testing::ExitedWithCode(1),
                  "yes or no");
    }
    EXPECT_EQ(Session().devices().size(), 1U);
  });
}

TEST(Settings, TolerateCaseSpacesAndLineEnds) {
  const Job job{.environment = {{"WEFT_BACKSTOP", " No\r\n"},
                                {"WEFT_STRIPE_MIN", " 64k "},
                                {"WEFT_EAGER_MAX", "8K\r"},
                                {"WEFT_WORKERS", "\t16"}}};
  run_alone(job, [](Rank& rank) {
    const std::string rail = rank.host.rails[0];
    setenv("WEFT_RAILS", (" " + rail + " , " + rail + " ; " + rail + "\r\n").c_str(), 1);
    Session session;
    const auto devices = session.devices();
    ASSERT_EQ(devices.size(), 2U);
    EXPECT_EQ(devices[0].name, rail + "+" + rail);
    EXPECT_EQ(devices[1].name, rail);
    const Ends ends = session.connect_to_self();
    EXPECT_EQ(backstop_threads(), 0);
  });
}

TEST(Settings, AMisspeltNameGetsAWarningThatSuggestsTheNearestSetting) {
  run_alone({}, [](Rank&) {
    const auto resident = Plugin::load(kLibrary);
    for (const auto& [wrong, nearest] : {std::pair{"WEFT_EGAER_MAX", "WEFT_EAGER_MAX"},
                                         {"WEFT_RIALS", "WEFT_RAILS"},
                                         {"WEFT_BACK_STOP", "WEFT_BACKSTOP"}}) {
      setenv(wrong, "1", 1);
      const Session session;
      expect_one_warning({wrong, nearest});
      unsetenv(wrong);
    }
  });
}

TEST(Settings, TheStartUpLineSaysWhetherFailoverIsOnAndWhyNot) {
  run_alone({.network = {.rails = 2}}, [](Rank& rank) {
    const auto resident = Plugin::load(kLibrary);
    const auto expect_line = [](const char* part) {
      const Session session;
      EXPECT_PRED2(contains, testing::PrintToString(take_info(abi::kLogInit | abi::kLogNet)), part);
    };
    if (on_tagged_protocol()) return expect_line("failover off (the tagged protocol");
    if (on_efa() && libfabric_version() < (2 << 16 | 3)) return expect_line("must be 2.3)");
    if (on_efa_fabric()) return expect_line("failover off (the efa fabric");
    expect_line("failover on");
    setenv("WEFT_RAILS", rank.host.device(1).c_str(), 1);
    expect_line("failover off (one rail)");
    setenv("WEFT_FAILOVER", "no", 1);
    expect_line("failover off (WEFT_FAILOVER");
  });
}

TEST(Settings, AreReadAgainOnlyAfterTheLastFinalize) {
  run_alone({}, [](Rank& rank) {
    Session first;
    setenv("WEFT_RAILS", (rank.host.device(1) + ";" + rank.host.device(1)).c_str(), 1);
    EXPECT_EQ(Session().devices().size(), 1U);
    first.finalize();
    EXPECT_EQ(Session().devices().size(), 2U);
  });
}

TEST(Settings, WorkersBoundTheEndpointsThatContextsOpen) {
  run_alone({.environment = {{"WEFT_WORKERS", "3"}}}, [](Rank& rank) {
    std::array<std::optional<Session>, 10> sessions;
    std::vector<std::int64_t> endpoints;
    for (std::optional<Session>& session : sessions) {
      session.emplace().listen();
      endpoints.push_back(rank.host.endpoints());
    }
    EXPECT_GT(endpoints[2], endpoints[1]);
    EXPECT_EQ(endpoints.back(), endpoints[2]);
  });
}

}  // namespace
}  // namespace weft::test
