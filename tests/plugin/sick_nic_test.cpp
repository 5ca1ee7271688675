// Tests of EFA NICs whose admin commands stall or fail. Such a NIC cannot close its endpoints,
// which go on sending and taking writes.
// Labels of every test here: needs-efa, needs-failover
#include "plugin/harness/faults.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

// An admin command that blocks for this long outlasts kPatience, so a call that waits for one fails
// the test.
constexpr auto kEndlessStall = 1h;
constexpr int kSickRail = 1;

// Returns a job of two rails on which a NIC that is cut off holds its operations until it is
// restored.
Job holding_writes(const char* profile = "p5") {
  Job job = on_rails(2);
  job.machine = {std::string("--profile=") + profile, "--timeout-ms=1000000"};
  return job;
}

int sick_nic(const Rank& rank) { return rank.host.first_nic + kSickRail; }

// Sends one message while `sicken` and a black hole hold its stripe on kSickRail. The message must
// arrive over the other rail. Its receive buffer must then stay untouched when the NIC of
// `sick_rank` releases the first copy, whatever endpoints have been opened by then. Returns the
// number of fences that this rank made for the message.
std::size_t outlive_a_held_write(Rank& rank, Session& session, int sick_rank,
                                 const Action& sicken) {
  constexpr std::size_t kSize = 2 * MiB;
  Connection connection = session.open(rank);
  transfer(connection, kSize);
  const Region region(connection, kSize);
  if (connection.sends()) write_payload(region.bytes(), 1);
  // The receive is posted first, so that its grant does not reveal the failed rail.
  Request* request = connection.sends() ? nullptr : connection.post(region.all());
  rank.peer.meet();
  for_a_while([] {});
  if (rank.index == sick_rank) {
    sicken();
    rank.host.inflict(Outage::black_hole, kSickRail);
  }
  rank.peer.meet();

  if (connection.sends()) request = connection.post(region.all());
  connection.wait(request);
  expect_payload(region.bytes(), kSize, 1);
  if (!connection.sends()) fill(region.bytes(), kPoison);
  rank.peer.meet();
  const std::size_t fences = take_fences();
  EXPECT_TRUE(!connection.sends() || !take_rail_events().empty()) << "no write was held";

  // A second context gets a worker of its own, whose queue pairs take the lowest free numbers.
  const auto use_new_endpoints = [&](Session& later) {
    Connection other = later.open(rank);
    transfer(other, kSize);
  };
  Session while_held;
  use_new_endpoints(while_held);
  rank.peer.meet();
  if (rank.index == sick_rank) rank.host.restore(kSickRail);
  Rounds(rank, connection).await_return(kSickRail);
  while_held.finalize();
  Session afterwards;
  use_new_endpoints(afterwards);
  if (!connection.sends()) expect_all(region.bytes(), kPoison);
  return fences;
}

struct Stall {
  const char* name;
  std::chrono::seconds length;
};
void PrintTo(const Stall& stall, std::ostream* out) { *out << stall.name; }

using LateWrite = testing::TestWithParam<Stall>;
INSTANTIATE_TEST_SUITE_P(WhenAdminCommands, LateWrite,
                         testing::Values(Stall{"Fail", 0s}, Stall{"Hang", kEndlessStall}),
                         testing::PrintToStringParamName());

// Labels: efa-failure
TEST_P(LateWrite, FromASickSenderIsStoppedByTheReceiversFence) {
  run_with_failover(holding_writes(), [](Rank& rank, Session& session) {
    const std::size_t fences = outlive_a_held_write(rank, session, 0, [&] {
      rank.host.machine->stall_admin(sick_nic(rank), GetParam().length);
    });
    EXPECT_TRUE(rank.index == 0 || fences > 0);
  });
}

// Labels: efa-failure
TEST_P(LateWrite, ToASickReceiverIsCancelledByTheSendersClose) {
  run_with_failover(holding_writes(), [](Rank& rank, Session& session) {
    outlive_a_held_write(rank, session, 1, [&] {
      rank.host.machine->stall_admin(sick_nic(rank), GetParam().length);
    });
  });
}

TEST(HeldWrite, BetweenNicsThatCanCloseEndpointsIsCancelledWithoutAFence) {
  run_with_failover(holding_writes(), [](Rank& rank, Session& session) {
    EXPECT_EQ(outlive_a_held_write(rank, session, 1, [] {}), 0U);
  });
}

enum class Sickness { stalls, refuses_addresses };
void PrintTo(Sickness sickness, std::ostream* out) {
  *out << (sickness == Sickness::stalls ? "Stalls" : "RefusesAddresses");
}

class SickNic : public testing::TestWithParam<Sickness> {
 protected:
  // The peer timeout is short, so that a worker that stops answering keepalives fails the test.
  static Job job(const char* profile) {
    Job made = holding_writes(profile);
    made.environment["WEFT_PEER_TIMEOUT"] = "5";
    return made;
  }

  // Makes rank 1's NIC sick and silent. Both ranks must call this function.
  static void sicken(const Rank& rank) {
    rank.peer.meet();
    if (rank.index == 1) {
      const efa::Machine& machine = *rank.host.machine;
      GetParam() == Sickness::stalls ? machine.stall_admin(sick_nic(rank), kEndlessStall)
                                     : machine.refuse_addresses(sick_nic(rank));
      machine.cut_off(sick_nic(rank));
    }
    rank.peer.meet();
  }

  // Opens a connection in each direction, and streams on both.
  static void connect_and_stream(const Rank& rank, Session& session, int device) {
    for (const int sender : {0, 1}) {
      Connection connection = session.open(rank.peer, rank.index == sender, device);
      stream(connection, large_plan());
      rank.peer.meet();
    }
  }
};
INSTANTIATE_TEST_SUITE_P(That, SickNic,
                         testing::Values(Sickness::stalls, Sickness::refuses_addresses),
                         testing::PrintToStringParamName());

// Labels: efa-failure
TEST_P(SickNic, OnAnActiveRailDoesNotFailAConnectionToANewPeerAndJoinsItOnceRestored) {
  run_with_failover(job("p5"), [](Rank& rank, Session& session) {
    const Ends keeps_the_worker_open = session.connect_to_self();
    sicken(rank);
    connect_and_stream(rank, session, 0);
    Connection connection = session.open(rank);
    if (rank.index == 1) rank.host.restore(kSickRail);
    Rounds(rank, connection).await_return(kSickRail);
  });
}

TEST_P(SickNic, OnAnActiveRailStopsNeitherTheOtherRailNorAnAbort) {
  run_with_failover(job("p5en"), [](Rank& rank, Session& session) {
    Connection connection = session.open(rank), aborted = session.open(rank);
    Region abandoned(aborted, MiB);
    if (!aborted.sends()) aborted.post(abandoned.all());
    Rounds rounds(rank, connection);
    rounds.one();
    sicken(rank);
    rounds.one();
    abandoned.dereg();
    rounds.one();
    connect_and_stream(rank, session, 0);
    if (rank.index == 1) rank.host.restore(kSickRail);
    rounds.await_return(kSickRail);
  });
}

TEST_P(SickNic, AsAnIdleStandbyDoesNotFailAConnectionToANewPeer) {
  run_with_faults(job("p6-b200"), [](Rank& rank) {
    unsetenv("WEFT_RAILS");
    Session session;
    SKIP_WITHOUT_FAILOVER();
    // Each NIC is a device, and a host's second NIC is the standby of its first.
    const int device = rank.host.first_nic;
    const Ends keeps_the_worker_open = session.connect_to_self(device, device);
    EXPECT_GT(rank.host.machine->counters(sick_nic(rank)).queue_pairs, 0U);
    sicken(rank);
    connect_and_stream(rank, session, device);
    if (rank.index == 0) return;
    rank.host.restore(kSickRail);
    take_rail_events();
    if (GetParam() == Sickness::stalls) expect_one_warning({"refused to register", "dmesg"});
  });
}

// Labels: efa-failure
TEST(NicThatIsDownAtStart, JoinsOnceItIsRestored) {
  run_with_faults(holding_writes(), [](Rank& rank) {
    if (rank.index == 1) rank.host.inflict(Outage::down, kSickRail);
    Session session;
    SKIP_WITHOUT_FAILOVER();
    Connection connection = session.open(rank);
    Rounds rounds(rank, connection);
    rounds.one();
    EXPECT_EQ(rounds.carried()[kSickRail], 0U);
    rank.peer.meet();
    if (rank.index == 1) rank.host.restore(kSickRail);
    rounds.await_return(kSickRail);
  });
}

}  // namespace
}  // namespace weft::test
