// Tests that efa-direct takes no lock for a message, and that the plugin serialises the calls that
// libfabric then leaves unguarded.
// Labels of every test here: needs-efa
#include <atomic>
#include <thread>

#include "plugin/harness/faults.h"
#include "plugin/layer/layer.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

// Runs `role` on each of two ranks, whose two rails are on efa-direct. On a p5 each incoming write
// consumes a receive, so admin threads post operations there too.
void run_on_watched_layer(const Role& role) {
  Job job = on_rails(2, "1000");
  job.machine = {"--profile=p5"};
  run_with_faults(job, [&](Rank& rank) {
    const auto resident = Plugin::load(kLibrary);
    if (libfabric_version() < (2U << 16 | 4)) GTEST_SKIP() << "it needs efa-direct on a p5";
    layer::install(kLibrary);
    layer::watch_threads();
    role(rank);
  });
}

// Returns the posts and reads in which libfabric takes a lock during a stream of messages.
layer::Calls transfers_that_lock(Rank& rank) {
  Session session;
  Connection connection = session.open(rank);
  stream(connection, large_plan());
  rank.peer.meet();
  return layer::transfers_that_locked();
}

TEST(EfaDirectThreading, TakesNoLockInLibfabricToPostOrToReadAQueue) {
  run_on_watched_layer([](Rank& rank) {
    if (libfabric_version() > (2U << 16 | 6)) GTEST_SKIP() << "it needs libfabric 2.6 at most";
    EXPECT_EQ(transfers_that_lock(rank), layer::Calls{});
  });
}

TEST(EfaDirectThreading, LeavesTheQueuesLockToAnUnknownReleaseOfLibfabric) {
  run_on_watched_layer([](Rank& rank) {
    layer::claim_version(2, 99);
    EXPECT_EQ(transfers_that_lock(rank), layer::Calls{"cq_read"});
  });
}

TEST(EfaDirectThreading, IsKeptWhileWorkersShareADomainAndAbortAndRegister) {
  run_on_watched_layer([](Rank&) {
    Session first, second;
    Ends steady = first.connect_to_self();
    std::atomic<bool> done = false;
    std::thread other([&] {
      for (int round = 0; round < 3; ++round) {
        for (Session* session : {&first, &second}) {
          Ends aborted = session->connect_to_self();
          Region abandoned(aborted.receiver, MiB);
          aborted.receiver.post(abandoned.all());
          abandoned.dereg();
        }
      }
      done = true;
    });
    while (!done) stream(steady.sender, steady.receiver, plan_of({8, 256 * KiB}));
    other.join();
    EXPECT_EQ(layer::take_forbidden_overlaps(), layer::Overlapping{});
  });
}

// A rail that is out of service is reopened on an admin thread while the worker reads its queue.
TEST(EfaDirectThreading, IsKeptWhileARailComesBackIntoService) {
  run_on_watched_layer([](Rank& rank) {
    Session session;
    const Ends keeps_the_worker_open = session.connect_to_self();
    const int nic = rank.host.first_nic + 1;
    rank.host.machine->refuse_addresses(nic);
    Connection connection = session.open(rank);
    Rounds rounds(rank, connection);
    rounds.one();
    EXPECT_EQ(rounds.carried()[1], 0U);
    rank.peer.meet();
    rank.host.machine->restore(nic);
    rounds.await_return(1);
    EXPECT_EQ(layer::take_forbidden_overlaps(), layer::Overlapping{});
  });
}

// The worker must go on reading packets from a NIC that holds an insertion, and the address vector
// keeps its own lock.
TEST(EfaDirectThreading, LetsOnlyAStalledInsertionOverlapTheReadsOfAQueue) {
  run_on_watched_layer([](Rank& rank) {
    Session session;
    const Ends keeps_the_worker_open = session.connect_to_self();
    const int nic = rank.host.first_nic + 1;
    rank.host.machine->stall_admin(nic, 1h);
    Connection connection = session.open(rank);
    Rounds rounds(rank, connection);
    rounds.one();
    rank.peer.meet();
    rank.host.machine->restore(nic);
    rounds.await_return(1);
    EXPECT_EQ(layer::take_forbidden_overlaps(), layer::Overlapping{"av_insert and cq_read"});
  });
}

}  // namespace
}  // namespace weft::test
