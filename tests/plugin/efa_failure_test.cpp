// Tests of EFA NICs that refuse a call, run out of a resource, or cannot reach their peer.
// Labels of every test here: needs-efa
#include <csignal>
#include <list>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

// Runs each test on p5, which uses the efa-direct fabric, and on p4d, which uses the efa fabric.
class EfaFailure : public testing::TestWithParam<const char*> {
 protected:
  static Job job(efa::Options machine, Layout network = {}) {
    machine.push_back(std::string("--profile=") + GetParam());
    return {.network = network, .machine = std::move(machine)};
  }

  // Returns a job of two hosts, for a fault that lasts. Such a fault is an error only once the
  // connect timeout or the peer timeout has passed, so both are short.
  static Job impatient() {
    Job made = job({"--timeout-ms=50"}, {.wiring = Wiring::veth});
    made.environment = {{"WEFT_CONNECT_TIMEOUT", "2"}, {"WEFT_PEER_TIMEOUT", "2"}};
    return made;
  }
};
INSTANTIATE_TEST_SUITE_P(On, EfaFailure, testing::Values("p5", "p4d"),
                         [](const auto& profile) { return profile.param; });

void expect_nothing_held(const efa::Machine& machine) {
  for (int nic = 0; nic < machine.nics(); ++nic) {
    const efa::Counters held = machine.counters(nic);
    EXPECT_EQ(held.queue_pairs + held.registrations, 0U) << nic;
    // One domain may remain, because older versions of the efa provider keep one for themselves.
    EXPECT_LE(held.domains, 1U) << nic;
  }
}

void expect_a_working_start() {
  Session session;
  Ends ends = session.connect_to_self();
  stream(ends.sender, ends.receiver, plan_of({8, 64 * KiB}));
}

// Labels: efa-failure
TEST_P(EfaFailure, RefusedEndpointsFailInitByNameAndASecondInitWorks) {
  run_alone(job({"--max-queue-pairs=2"}), [](Rank& rank) {
    const auto resident = Plugin::load(kLibrary);
    EXPECT_EQ(init_failure(), Result::system_error);
    expect_one_warning(
        {"failed on rdmap", "queue pairs", "holds 2", "sockets", "several times slower"});
    expect_nothing_held(*rank.host.machine);
    rank.host.machine->limit({"--max-queue-pairs=3"});
    expect_a_working_start();
  });
}

// Labels: efa-failure
TEST_P(EfaFailure, RefusedDomainsFailInitByName) {
  run_alone(job({"--max-domains=1"}), [](Rank& rank) {
    const auto resident = Plugin::load(kLibrary);
    setenv("WEFT_RAILS", (rank.host.rails[0] + ";" + rank.host.rails[0]).c_str(), 1);
    if (libfabric_version() < (2 << 16 | 2))
      GTEST_SKIP() << "this provider shares one protection domain";
    EXPECT_EQ(init_failure(), Result::system_error);
    expect_one_warning({"fi_domain", "protection domains", "holds 1"});
    expect_nothing_held(*rank.host.machine);
  });
}

// Labels: efa-failure
TEST_P(EfaFailure, ALowLockedMemoryLimitFailsInitWithTheFiguresAndTheRemedy) {
  for (const char* limit : {"64", "8192"}) {
    run_alone(job({std::string("--memlock=") + limit + "K"}), [&](Rank& rank) {
      const auto resident = Plugin::load(kLibrary);
      if (std::string(limit) == "8192") {
        setenv("WEFT_RAILS", (rank.host.rails[0] + "," + rank.host.rails[0]).c_str(), 1);
      }
      EXPECT_EQ(init_failure(), Result::system_error);
      expect_one_warning(
          {std::string("limit is ") + limit + " KiB", "needs at least", "ulimit -l"});
      expect_nothing_held(*rank.host.machine);
    });
  }
}

// Labels: efa-failure
TEST_P(EfaFailure, TheLockedMemoryThatTheWarningAsksForIsEnough) {
  run_alone(job({"--memlock=64K"}, {.rails = 4}), [](Rank& rank) {
    const auto resident = Plugin::load(kLibrary);
    // The first warning gives the memory for one rail, because the plugin groups the NICs only
    // after it has tried one. The second gives the memory for all four.
    for (int attempt = 0; attempt < 2; ++attempt) {
      init_failure();
      const std::string warning = take_warnings().at(0);
      const std::string before = "needs at least ";
      const long needed = std::stol(warning.substr(warning.find(before) + before.size()));
      rank.host.machine->limit({"--memlock=" + std::to_string(needed) + "K"});
    }
    expect_a_working_start();
  });
}

// Labels: efa-failure
TEST_P(EfaFailure, ManyCommunicatorsShareTheEndpointsThatTheNicAllows) {
  for (const unsigned allowed : {4U, 256U}) {
    run_alone(job({"--max-queue-pairs=" + std::to_string(allowed)}), [&](Rank& rank) {
      std::list<Session> sessions(1);
      const std::uint64_t domains = rank.host.machine->counters(0).domains;
      for (int i = 0; i < 20; ++i) {
        Ends ends = sessions.emplace_back().connect_to_self();
        stream(ends.sender, ends.receiver, plan_of({8}));
      }
      EXPECT_EQ(rank.host.machine->counters(0).queue_pairs, allowed == 4 ? 3U : 6U);
      EXPECT_EQ(rank.host.machine->counters(0).domains, domains);
    });
  }
}

// Labels: efa-failure
TEST_P(EfaFailure, ASharedBufferIsRegisteredOnceHoweverManyConnectionsUseIt) {
  run_alone(job({}), [](Rank& rank) {
    Session session;
    const Buffer shared(MiB);
    std::list<Ends> all;
    for (int i = 0; i < 50; ++i) all.push_back(session.connect_to_self());
    const std::uint64_t before = rank.host.machine->counters(0).registrations;
    std::vector<Memory*> handles;
    for (Ends& ends : all) handles.push_back(ends.sender.reg(shared.bytes()));
    EXPECT_EQ(rank.host.machine->counters(0).registrations, before + 1);
    auto handle = handles.begin();
    for (Ends& ends : all) ends.sender.dereg(*handle++);
    EXPECT_EQ(rank.host.machine->counters(0).registrations, before);
  });
}

// Labels: efa-failure
TEST_P(EfaFailure, ARegistrationThatRunsOutIsUndoneAndWorksAfterFreeing) {
  run_alone(job({}, {.rails = 2}), [](Rank& rank) {
    const efa::Machine& machine = *rank.host.machine;
    // The first device has NICs 0 and 1, and the second has only NIC 1. A buffer on the second
    // device takes the last registration that NIC 1 allows. The next registration on the first
    // device then succeeds on NIC 0 and fails on NIC 1, so the plugin must undo it on NIC 0.
    setenv("WEFT_RAILS", (rank.host.device(2) + ";" + rank.host.device(1, 1)).c_str(), 1);
    Session session;
    Ends wide = session.connect_to_self();
    Ends narrow = session.connect_to_self(1, 1);
    const Region held(wide.sender, 3000);
    Region last(narrow.sender, KiB);
    machine.limit({"--max-registrations=" + std::to_string(machine.counters(1).registrations)});

    const std::uint64_t before = machine.counters(0).registrations;
    const Buffer buffer(5000);
    Memory* memory = stale<Memory>();
    EXPECT_EQ(session.plugin().reg_mr(wide.sender.comm(), buffer.bytes(), abi::kPtrHost, memory),
              Result::system_error);
    expect_one_warning(
        {"5000 bytes of host memory", "3000 bytes in 1 buffers", rank.host.rails[1]});
    EXPECT_EQ(machine.counters(0).registrations, before);
    last.dereg();
    wide.sender.dereg(wide.sender.reg(buffer.bytes()));
  });
}

// Labels: efa-failure
TEST_P(EfaFailure, TheWarningForAPeerThatNeverAnswersNamesTheSecurityGroup) {
  run_pair(impatient(), [](Rank& rank) {
    Session session;
    if (rank.index == 1) {
      const Handle handle = session.listen().handle;
      rank.host.machine->cut_off(rank.host.first_nic);
      rank.peer.tell(handle);
    } else {
      EXPECT_EQ(session.connect_failure(rank.peer.hear<Handle>()), Result::remote_error);
      expect_one_warning({"never answered", "security group", "provider code 15", "host1"});
    }
    rank.peer.meet();
  });
}

// Labels: efa-failure
TEST_P(EfaFailure, APeerThatFallsSilentIsSaidToHaveStopped) {
  run_connected(impatient(), [](Rank& rank, Connection& connection) {
    earn_eager_credit(connection);
    transfer(connection, 8);
    rank.peer.meet();
    if (connection.sends()) {
      rank.host.machine->cut_off(1);
      const Region region(connection, 8);
      EXPECT_EQ(connection.outcome(region.all()), Result::remote_error);
      expect_one_warning({"used to answer and has stopped", "logs"});
    }
    rank.peer.meet();
  });
}

// Labels: dead-peer, efa-failure
TEST_P(EfaFailure, AKilledPeerIsSaidToBeGone) {
  Job with_victim = job({});
  with_victim.victim = 1;
  run_connected(with_victim, [](Rank& rank, Connection& connection) {
    earn_eager_credit(connection);
    if (rank.index == 1) await_signal(rank);
    signal_peer(rank, SIGKILL);
    const Region region(connection, 8);
    EXPECT_EQ(connection.outcome(region.all()), Result::remote_error);
    expect_one_warning({"endpoint is gone", "provider code 9"});
  });
}

// Labels: efa-failure
TEST_P(EfaFailure, OurOwnNicFailingIsASystemError) {
  run_connected(impatient(), [](Rank& rank, Connection& connection) {
    earn_eager_credit(connection);
    if (connection.sends()) {
      const Region region(connection, 8);
      rank.host.machine->fail(rank.host.first_nic);
      EXPECT_EQ(connection.outcome(region.all()), Result::system_error);
      expect_one_warning({"our queue pair has failed", "dmesg"});
    }
    rank.peer.meet();
  });
}

// The efa fabric holds a first write back until it has completed a handshake with the target. If
// the target has died, that write never completes, so Weft must find the failure in another way.
// Labels: dead-peer
TEST(EfaWrite, ToAPeerThatGrantedAndDiedFails) {
  const Job job{.environment = {{"WEFT_FABRIC", "efa"}}, .victim = 1, .machine = {"--profile=p5"}};
  run_connected(job, [](Rank& rank, Connection& connection) {
    const Region region(connection, MiB);
    if (rank.index == 1) {
      Request* request = connection.post(region.all());
      for_a_while([&] { EXPECT_FALSE(connection.done(request)); });
      await_signal(rank);
    }
    signal_peer(rank, SIGKILL);
    EXPECT_EQ(connection.outcome(region.all()), Result::remote_error);
    expect_one_warning({"endpoint is gone"});
  });
}

// Labels: efa-failure
TEST_P(EfaFailure, APeerMayReuseQueuePairNumbersWhileWeHoldItsOldAddresses) {
  run_pair(job({}), [](Rank& rank) {
    Session lasting;
    std::vector<Connection> kept;
    for (int round = 0; round < 4; ++round) {
      std::optional<Session> brief;
      Connection connection = (rank.index == 0 ? lasting : brief.emplace()).open(rank);
      stream(connection, plan_of({8, MiB}));
      if (rank.index == 0) kept.push_back(std::move(connection));
    }
    for (Connection& connection : kept) {
      connection.close();
      for_a_while([] {});
    }
  });
}

// The efa fabric makes its own handshake only once for each pair of endpoints, whichever end
// removes the other's address first. Here rank 0 closes early, so that it removes rank 1's address,
// and a new connection between the same endpoints must still work.
// Labels: efa-failure
TEST_P(EfaFailure, RanksConnectAgainAfterOneHasRemovedTheOthersAddress) {
  run_pair(job({}), [](Rank& rank) {
    Session session;
    for (int round = 0; round < 3; ++round) {
      Connection connection = session.open(rank);
      stream(connection, plan_of({8, MiB}));
      if (rank.index == 0) {
        connection.close();
        for_a_while([] {});
      }
      Connection next = session.open(rank);
      stream(next, plan_of({8, MiB}));
    }
  });
}

}  // namespace
}  // namespace weft::test
