// Tests of what init chooses on each kind of EFA machine, and what it tells NCCL.
// Labels of every test here: needs-efa
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <set>

#include "common/text.h"
#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

std::string start_up_lines() {
  std::string text;
  for (const std::string& line : take_info(abi::kLogInit | abi::kLogNet)) text += line + "\n";
  return text;
}

void move_data(Session& session) {
  Ends ends = session.connect_to_self();
  stream(ends.sender, ends.receiver, plan_of({8, 8, 8, 0, 9000, MiB}));
}

void expect_choice(const efa::Options& machine, const Environment& settings, std::string choice) {
  SCOPED_TRACE(choice);
  run_alone({.environment = settings, .machine = machine}, [&](Rank&) {
    Session session;
    const std::size_t at = choice.find("efa-direct");
    if (libfabric_version() < kFirstWithDirectFabric && at != std::string::npos) {
      choice.erase(at + 3, 7);
    }
    EXPECT_PRED2(contains, start_up_lines(), choice);
    move_data(session);
  });
}

// Labels: efa-mode
TEST(EfaMode, FollowsTheNicsCapabilitiesAndNotTheInstanceType) {
  expect_choice({"--profile=p5"}, {}, "fabric efa-direct, RDMA protocol");
  expect_choice({"--profile=p5en"}, {}, "fabric efa-direct, RDMA protocol");
  expect_choice({"--profile=p4d"}, {}, "fabric efa, tagged protocol");
  expect_choice({"--profile=g5"}, {}, "host memory only (the NIC has no RDMA");
  expect_choice({"--profile=p5", "--write=no"}, {}, "fabric efa, tagged protocol");
  expect_choice({"--profile=p4d", "--write=yes"}, {}, "fabric efa-direct, RDMA protocol");
}

// Labels: efa-mode
TEST(EfaMode, FollowsTheSettings) {
  expect_choice({"--profile=p5"}, {{"WEFT_FABRIC", " EFA\r"}}, "fabric efa, RDMA protocol");
  expect_choice({"--profile=p5"}, {{"WEFT_PROTOCOL", "Tagged"}}, "fabric efa, tagged protocol");
  expect_choice({"--profile=p4d"}, {{"WEFT_PROTOCOL", "RDMA"}}, "fabric efa, RDMA protocol");
  expect_choice({"--profile=p5"}, {{"WEFT_FABRIC", "efa"}, {"FI_EFA_USE_DEVICE_RDMA", "0"}},
                "fabric efa, tagged protocol");
  run_alone({.environment = {{"WEFT_FABRIC", "efa_direct"}}, .machine = {"--profile=p4d"}},
            [](Rank&) {
              EXPECT_EQ(init_failure(), Result::invalid_usage);
              expect_one_warning({"WEFT_FABRIC=efa-direct", "native writes"});
            });
}

// Labels: efa-mode
TEST(EfaMode, CopesWithShallowQueues) {
  run_connected({.machine = {"--profile=p5", "--send-depth=32", "--receive-depth=32"}},
                [](Rank&, Connection& connection) { stream(connection, random_plan(5, 200)); });
}

// Labels: efa-mode
TEST(EfaMode, OpensManyMoreConnectionsAtOnceThanItsQueuesHold) {
  run_alone({.machine = {"--profile=p5", "--send-depth=32", "--receive-depth=32"}}, [](Rank&) {
    Session listening, connecting;
    std::vector<Listening> unanswered(1000);
    for (Listening& one : unanswered) one = listening.listen();
    std::vector<Listening> unaccepted(unanswered.rbegin(), unanswered.rend());
    std::vector<Connection> ends;
    const auto keep = [&](std::optional<Connection> end) {
      if (end) ends.push_back(std::move(*end));
      return end.has_value();
    };
    until("all are connected", [&] {
      std::erase_if(unanswered,
                    [&](Listening one) { return keep(connecting.try_connect(one.handle)); });
      std::erase_if(unaccepted,
                    [&](const Listening& one) { return keep(listening.try_accept(one.listener)); });
      return ends.size() == 2000;
    });
  });
}

// On a NIC without unsolicited receives, such as p5's, each write with immediate data uses up a
// posted receive, which the plugin must replace. Each round ends with an abort, which reopens the
// ingress endpoint, so the test also checks that the new endpoint is given receives.
// Labels: efa-mode
TEST(EfaMode, ReplacesTheReceivesThatWritesUseUp) {
  run_alone({.environment = {{"WEFT_EAGER_MAX", "0"}}, .machine = {"--profile=p5"}}, [](Rank&) {
    Session session;
    for (int round = 0; round < 3; ++round) {
      Ends ends = session.connect_to_self();
      stream(ends.sender, ends.receiver, plan_of(std::vector<std::size_t>(2500, 8)));
      const Region abandoned(ends.receiver, MiB);
      EXPECT_FALSE(ends.receiver.done(ends.receiver.post(abandoned.all())));
    }
  });
}

TEST(EfaRanks, ThatDisagreeAreRefusedWithTheDifference) {
  struct Case {
    const char *name, *value, *difference;
  };
  for (const Case& one : {Case{"NCCL_PROTO", "simple", "LL128"},
                          Case{"WEFT_PROTOCOL", "tagged", "the tagged protocol"},
                          Case{"WEFT_FABRIC", "efa", "the efa-direct fabric"}}) {
    run_pair({.machine = {"--profile=p5"}}, [&](Rank& rank) {
      if (rank.index == 1) setenv(one.name, one.value, 1);
      Session session;
      if (one.value == std::string("efa") && libfabric_version() < kFirstWithDirectFabric) return;
      rank.peer.tell(session.listen().handle);
      EXPECT_EQ(session.connect_failure(rank.peer.hear<Handle>()), Result::invalid_usage);
      expect_one_warning({one.difference, std::string("the same ") + one.name});
    });
  }
}

TEST(EfaRanks, WithDifferentNumbersOfNicsAgreeOnALayoutUnasked) {
  // The machine has two GPUs, and the second has lost two of its four NICs.
  run_pair({.machine = {"--profile=p5", "--nics=8", "--hide-nics=6-7"}}, [](Rank& rank) {
    unsetenv("WEFT_RAILS");
    Session session;
    ASSERT_EQ(session.devices().size(), 2U);
    Connection connection = session.open(rank.peer, rank.index == 0, rank.index);
    EXPECT_PRED2(contains, start_up_lines(), "using the first 2 between them");
    stream(connection, boundary_plan());
  });
}

TEST(EfaDevices, AreGroupedAndDescribedToNccl) {
  struct Case {
    const char* profile;
    const char* nics;
    std::size_t devices;
    int speed;
    float latency;
    const char* policy;
  };
  for (const Case& one : {Case{"--profile=p5", "--nics=32", 8, 400'000, 75, ""},
                          Case{"--profile=p5en", "--nics=16", 8, 400'000, 35, "max:1"},
                          Case{"--profile=p4d", "--nics=4", 4, 100'000, 75, ""}}) {
    run_alone({.environment = {{"NCCL_BUFFSIZE", "123456"}}, .machine = {one.profile, one.nics}},
              [&](Rank&) {
                unsetenv("WEFT_RAILS");
                const Session session;
                std::set<std::string> paths;
                for (const abi::PropertiesV12& device : session.devices()) {
                  EXPECT_EQ(device.speed, one.speed);
                  EXPECT_EQ(device.latency, one.latency);
                  ASSERT_NE(device.pciPath, nullptr);
                  paths.insert(device.pciPath);
                }
                EXPECT_EQ(paths.size(), one.devices);
                EXPECT_TRUE(std::ifstream(environment("NCCL_TOPO_FILE")).good());
                EXPECT_EQ(environment("NCCL_BUFFSIZE"), "123456");
                EXPECT_EQ(environment("NCCL_P2P_NET_CHUNKSIZE"), "524288");
                EXPECT_EQ(environment("NCCL_NETDEVS_POLICY"), one.policy);
              });
  }
}

TEST(EfaDevices, FuseOnRequestUntilTheLastFinalize) {
  run_alone({.machine = {"--profile=p5", "--nics=12"}}, [](Rank& rank) {
    unsetenv("WEFT_RAILS");
    const auto resident = Plugin::load(kLibrary);
    Session session;
    const auto fuse = [](abi::VDeviceProps<8> members) {
      int device = -1;
      return raw_table<abi::NetV12>(12).makeVDevice(&device, &members) == Result::success ? device
                                                                                          : -1;
    };
    EXPECT_EQ(fuse({3, {0, 1, 2}}), -1) << "too many rails; an offer needs no warning";
    EXPECT_EQ(fuse({1, {2}}), 3);
    ASSERT_EQ(fuse({2, {0, 1}}), 4);
    const abi::PropertiesV12 fused = session.devices().at(4);
    EXPECT_EQ(fused.speed, 800'000);
    EXPECT_EQ(std::vector(fused.vProps.devs, fused.vProps.devs + fused.vProps.ndevs),
              (std::vector{0, 1}));
    {
      Ends ends = session.connect_to_self(4, 4);
      stream(ends.sender, ends.receiver, plan_of({4 * MiB}));
    }
    for (int nic = 0; nic < 8; ++nic) EXPECT_GT(rank.host.machine->counters(nic).writes, 0U) << nic;
    session.finalize();
    EXPECT_EQ(Session().devices().size(), 3U);
  });
}

TEST(EfaHost, MayForkOnAKernelThatIsNotForkSafe) {
  for (const char* profile : {"--profile=p5", "--profile=p4d"}) {
    run_alone({.machine = {profile, "--fork-safe=no"}}, [](Rank&) {
      Session session;
      Ends ends = session.connect_to_self();
      const pid_t child = fork();
      if (child == 0) _exit(0);
      int status = -1;
      EXPECT_EQ(waitpid(child, &status, 0), child);
      EXPECT_EQ(status, 0);
      stream(ends.sender, ends.receiver, plan_of({8, MiB}));
    });
  }
}

// Weft must not ask for fork safety when the user asks for huge pages, because on a kernel that is
// not fork-safe the provider aborts if it is asked for both.
TEST(EfaHost, KeepsTheHugePagesThatItsUserAsksFor) {
  run_alone({.environment = {{"FI_EFA_USE_HUGE_PAGE", "1"}},
             .machine = {"--profile=p4d", "--fork-safe=no"}},
            [](Rank&) {
              Session session;
              move_data(session);
              EXPECT_EQ(environment("FI_EFA_USE_HUGE_PAGE"), "1");
            });
}

// Labels: abort
TEST(EfaHost, SurvivesTheVariablesThatMakeLibfabricAbort) {
  run_alone({.environment = {{"FI_EFA_MTU_SIZE", "4096"}, {"FI_EFA_USE_DEVICE_RDMA", "1"}},
             .machine = {"--profile=p4d"}},
            [](Rank&) {
              Session session;
              expect_one_warning({"FI_EFA_MTU_SIZE"});
              move_data(session);
            });
  for (const char* value : {"1", "y", "0 "}) {
    run_alone({.environment = {{"FI_EFA_USE_DEVICE_RDMA", value}}, .machine = {"--profile=g5"}},
              [](Rank&) {
                EXPECT_EQ(init_failure(), Result::invalid_usage);
                expect_one_warning({"FI_EFA_USE_DEVICE_RDMA", "unset it"});
              });
  }
}

}  // namespace
}  // namespace weft::test
