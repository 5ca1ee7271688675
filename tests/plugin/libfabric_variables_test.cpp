// Tests of the plugin under values of libfabric's own variables that could make it hang or abort.
#include <rdma/fabric.h>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

constexpr const char* kUnsolicitedVariable = "FI_EFA_USE_UNSOLICITED_WRITE_RECV";
// The first libfabric from which Weft can tell whether a NIC takes unsolicited writes.
constexpr std::uint32_t kFirstToShowUnsolicitedWrites = 2 << 16 | 1;

struct Variable {
  const char *name, *value;
};

void stream_small_and_large(Session& session) {
  Ends ends = session.connect_to_self();
  stream(ends.sender, ends.receiver, plan_of({8, 0, 16 * KiB, 64 * KiB, 2 * MiB}));
}

// Expects that all the `variables`, set together, get one warning each and do no harm.
void expect_ignored(Job job, const std::vector<Variable>& variables) {
  for (const Variable& variable : variables) job.environment[variable.name] = variable.value;
  run_alone(job, [&](Rank&) {
    Session session;
    const Lines warnings = take_warnings();
    EXPECT_EQ(warnings.size(), variables.size());
    for (const Variable& variable : variables) {
      EXPECT_PRED2(contains, testing::PrintToString(warnings),
                   std::string("ignores ") + variable.name + "=");
    }
    stream_small_and_large(session);
  });
}

// Starts the plugin's libfabric, as an application's MPI may before NCCL loads the plugin.
void start_libfabric_first() {
  const auto plugin = Plugin::load(kLibrary);
  fi_param* parameters = nullptr;
  int count = 0;
  ASSERT_EQ(
      reinterpret_cast<decltype(&fi_getparams)>(find_symbol("fi_getparams"))(&parameters, &count),
      0);
  reinterpret_cast<decltype(&fi_freeparams)>(find_symbol("fi_freeparams"))(parameters);
}

// Labels: needs-efa, efa-mode
TEST(LibfabricVariables, UnsolicitedWritesCanBeTurnedOff) {
  for (const char* fabric : {"auto", "efa"}) {
    run_connected({.environment = {{kUnsolicitedVariable, "Off"}, {"WEFT_FABRIC", fabric}},
                   .machine = {"--profile=p5en"}},
                  [](Rank&, Connection& connection) { stream(connection, plan_of({8, MiB})); });
  }
}

// Labels: needs-efa
TEST(LibfabricVariables, RanksThatDifferOverUnsolicitedWritesAreRefusedIfTheNicHasThem) {
  for (const char* fabric : {"auto", "efa"}) {
    for (const bool nic_has_them : {true, false}) {
      run_pair({.environment = {{"WEFT_FABRIC", fabric}},
                .machine = {nic_has_them ? "--profile=p5en" : "--profile=p5"}},
               [&](Rank& rank) {
                 if (rank.index == 1) setenv(kUnsolicitedVariable, "0", 1);
                 Session session;
                 if (libfabric_version() < kFirstToShowUnsolicitedWrites)
                   GTEST_SKIP() << "it needs libfabric 2.1";
                 if (!nic_has_them) {
                   Connection connection = session.open(rank);
                   return stream(connection, plan_of({MiB}));
                 }
                 rank.peer.tell(session.listen().handle);
                 EXPECT_EQ(session.connect_failure(rank.peer.hear<Handle>()),
                           Result::invalid_usage);
                 expect_one_warning({"unsolicited writes", kUnsolicitedVariable});
               });
    }
  }
}

// Labels: needs-efa, efa-mode
TEST(LibfabricVariables, HarmfulValuesForEfaAreIgnoredWithAWarning) {
  expect_ignored({.machine = {"--profile=p5en"}},
                 {{"FI_EFA_TRACK_MR", "yes"}, {"FI_EFA_IFACE", ""}, {"FI_HOOK", "debug"}});
  expect_ignored({.machine = {"--profile=p4d"}}, {{"FI_EFA_TX_MIN_CREDITS", "0"},
                                                  {"FI_EFA_TX_SIZE", "16"},
                                                  {"FI_EFA_TX_QUEUE_SIZE", "1"},
                                                  {"FI_EFA_INTER_MAX_MEDIUM_MESSAGE_SIZE", "-1"},
                                                  {"FI_EFA_RUNT_SIZE", "0x10000000"},
                                                  {"FI_EFA_INTER_READ_SEGMENT_SIZE", "big"},
                                                  {"FI_EFA_RECVWIN_SIZE", "0"},
                                                  {"FI_EFA_CQ_SIZE", "-1"},
                                                  {"FI_EFA_RX_COPY_UNEXP", "0"},
                                                  {"FI_EFA_RX_COPY_OOO", "false"},
                                                  {"FI_EFA_IMPLICIT_AV_SIZE", "1"}});
  expect_ignored(
      {.environment = {{"RDMAV_FORK_SAFE", "1"}}, .machine = {"--profile=p4d", "--fork-safe=no"}},
      {{"FI_EFA_USE_HUGE_PAGE", "1"}});
}

// Labels: needs-efa, efa-mode
TEST(LibfabricVariables, TheMostExtremeValuesThatAreKeptWork) {
  for (const char* profile : {"--profile=p4d", "--profile=g5", "--profile=p5"}) {
    expect_ignored({.environment = {{"FI_EFA_TX_MIN_CREDITS", "128"},
                                    {"FI_EFA_TX_SIZE", "256"},
                                    {"FI_EFA_TX_QUEUE_SIZE", "256"},
                                    {"FI_EFA_RX_SIZE", "1"},
                                    {"FI_EFA_INTER_MAX_MEDIUM_MESSAGE_SIZE", "1048576"},
                                    {"FI_EFA_RUNT_SIZE", "1048576"},
                                    {"FI_EFA_RECVWIN_SIZE", "1024"},
                                    {"FI_EFA_CQ_SIZE", "32768"},
                                    {"FI_EFA_USE_DATA_PATH_DIRECT", "0"},
                                    {"FI_MR_CACHE_MAX_COUNT", "0"},
                                    {"FI_UNIVERSE_SIZE", "1"}},
                    .machine = {profile}},
                   {});
  }
}

// Labels: needs-tcp, start-up
TEST(LibfabricVariables, HarmfulValuesForTcpAreIgnoredWithAWarning) {
  SKIP_ON_EFA("the variables are the TCP provider's");
  expect_ignored({}, {{"FI_TCP_TX_SIZE", "100000"},
                      {"FI_TCP_RX_SIZE", "0"},
                      {"FI_NET_RX_SIZE", "0"},
                      {"FI_TCP_MAX_SAVED", "0"},
                      {"FI_TCP_IO_URING", "1"},
                      {"FI_TCP_FIREWALL_ADDR", "1"},
                      {"FI_TCP_PROV_NAME", "other"},
                      {"FI_NET_PROV_NAME", "other"}});
  for (const char* depth : {"1", "65536"}) {
    expect_ignored({.environment = {{"FI_TCP_TX_SIZE", depth}, {"FI_TCP_RX_SIZE", depth}}}, {});
  }
}

// Labels: needs-tcp
TEST(LibfabricVariables, ARangeOfTooFewPortsIsNamedInTheError) {
  SKIP_ON_EFA("the variables are the TCP provider's");
  Job job;
  for (const std::string prefix : {"FI_TCP_", "FI_NET_"}) {
    job.environment[prefix + "PORT_LOW_RANGE"] = "23456";
    job.environment[prefix + "PORT_HIGH_RANGE"] = "23457";
  }
  run_alone(job, [](Rank&) {
    const Session session;
    Handle handle{};
    Listener* listener = nullptr;
    EXPECT_EQ(session.plugin().listen(session.context(), 0, handle, listener),
              Result::system_error);
    expect_one_warning({"_PORT_HIGH_RANGE"});
  });
}

// Labels: needs-efa
TEST(LibfabricVariables, AHarmfulValueThatLibfabricHasReadIsRefusedWhereItActs) {
  const Environment shallow{{"FI_EFA_TX_SIZE", "16"}, {"FI_TCP_RX_SIZE", "0"}};
  run_alone({.environment = shallow, .machine = {"--profile=p4d"}}, [](Rank&) {
    start_libfabric_first();
    EXPECT_EQ(init_failure(), Result::invalid_usage);
    expect_one_warning({"has started libfabric with FI_EFA_TX_SIZE=\"16\"", "unset it"});
  });
  run_alone({.environment = shallow, .machine = {"--profile=p5en"}}, [](Rank&) {
    start_libfabric_first();
    if (libfabric_version() < kFirstWithDirectFabric) GTEST_SKIP() << "it needs efa-direct";
    Session session;
    stream_small_and_large(session);
  });
}

// Labels: needs-tcp
TEST(LibfabricVariables, AHarmfulValueThatTheTcpProviderHasReadIsRefused) {
  SKIP_ON_EFA("the variable is the TCP provider's");
  run_alone({.environment = {{"FI_TCP_RX_SIZE", "0"}}}, [](Rank&) {
    start_libfabric_first();
    EXPECT_EQ(init_failure(), Result::invalid_usage);
    expect_one_warning({"has started libfabric with FI_TCP_RX_SIZE=\"0\"", "unset it"});
  });
}

}  // namespace
}  // namespace weft::test
