// Tests of concurrent calls. NCCL serialises nothing between its service and progress threads, or
// between contexts.
#include <atomic>
#include <barrier>
#include <deque>
#include <mutex>

#include "plugin/harness/rings.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

TEST(Threads, DriveContextsThatComeAndGoOnSharedWorkers) {
  for (const char* workers : {"1", "3"}) {
    const std::array<ChannelPair, 4> channels;
    run_pair({.network = {.rails = 2}, .environment = {{"WEFT_WORKERS", workers}}},
             [&](Rank& rank) {
               std::mutex init_lock;  // NCCL holds a lock of its own around init and finalize.
               const auto communicator = [&](int index) {
                 const Channel peer = channels[index].end(rank.index);
                 for (int round = 0; round < 3; ++round) {
                   std::unique_lock lock(init_lock);
                   Session session;
                   lock.unlock();
                   {
                     Connection first = session.open(peer, rank.index == 0);
                     Connection second = session.open(peer, rank.index == 1);
                     stream(first, second, random_plan(10 * index + round, 60));
                   }
                   lock.lock();
                 }
               };
               std::vector<std::jthread> threads;
               threads.reserve(channels.size());
               for (int i = 0; i < std::ssize(channels); ++i) threads.emplace_back(communicator, i);
             });
  }
}

// A test of an unfinished request and most calls of irecvConsumed take no lock.
TEST(Threads, PostTestAndConsumeAtOnceOnOneWorker) {
  const std::array<ChannelPair, 4> channels;
  run_pair({.network = {.rails = 2}, .environment = {{"WEFT_WORKERS", "1"}}}, [&](Rank& rank) {
    Session session(kNetOfCheckedReleases);
    const auto proxy = [&](int index) {
      const Channel peer = channels[index].end(rank.index);
      for (int round = 0; round < 2; ++round) {
        Connection connection = session.open(peer, rank.index == index % 2);
        Rings rings(connection);
        rings.stream(random_ring_messages(10 * index + round, 150), 1 + 2 * index);
      }
    };
    std::vector<std::jthread> threads;
    threads.reserve(channels.size());
    for (int i = 0; i < std::ssize(channels); ++i) threads.emplace_back(proxy, i);
  });
}

TEST(Threads, ConnectRegisterAndCloseWhileDataFlowsOnTheSameComm) {
  for (const int version : {abi::kOldestNet, abi::kNewestNet}) {
    run_pair({.network = {.rails = 2}}, [&](Rank& rank) {
      Session session(version);
      Connection live = session.open(rank);
      std::atomic<bool> flowing = true;
      const std::jthread progress([&] {
        for (int seed = 0; seed < 10; ++seed) stream(live, random_plan(seed, 100));
        flowing = false;
      });
      const Buffer pool(MiB);
      for (bool again = true; again;) {
        Connection passing = session.open(rank);
        Memory* on_live = live.reg(pool.bytes());
        Memory* on_passing = passing.reg(pool.bytes());
        EXPECT_EQ(session.devices().size(), 1U);
        transfer(passing, 20 * KiB);
        live.dereg(on_live);
        passing.dereg(on_passing);
        const bool ours = flowing;
        rank.peer.tell(ours);
        again = rank.peer.hear<bool>() || ours;
      }
    });
  }
}

// Labels: data-path, abort
TEST(Threads, AbortAtOnceWithTransfersInFlightAndNewCommunicatorsWork) {
  constexpr int kThreads = 4;
  const Job job{.network = {.wiring = Wiring::veth, .rails = 2, .megabits = 100}};
  run_pair(job, [&](Rank& rank) {
    std::array<Session, kThreads> sessions;
    // This context shares a worker with some of the contexts that will abort, and keeps it open
    // after they are finalized. That worker must then cope with late completions for their
    // connections.
    Session later;
    later.listen();
    std::vector<Connection> ends;
    ends.reserve(kThreads);
    for (int i = 0; i < kThreads; ++i) {
      // The contexts alternate between the two workers, so this choice of directions gives each
      // worker a sending end and a receiving end.
      ends.push_back(sessions[i].open(rank.peer, rank.index == i / 2));
    }
    std::deque<Region> regions;
    for (Connection& end : ends) regions.emplace_back(end, 16 * MiB);
    std::array<Request*, kThreads> requests{};
    for (const bool sending : {false, true}) {
      for (int i = 0; i < kThreads; ++i) {
        if (ends[i].sends() == sending) requests[i] = ends[i].post(regions[i].all());
      }
    }
    until("data is moving", [&] {
      // A request that has finished must not be tested again.
      for (int i = 0; i < kThreads; ++i) {
        if (requests[i] != nullptr && ends[i].done(requests[i])) requests[i] = nullptr;
      }
      return rank.host.bytes_carried(0) + rank.host.bytes_carried(1) > MiB;
    });
    rank.peer.meet();

    std::barrier together(kThreads);
    std::mutex init_lock;  // NCCL holds a lock of its own around init and finalize.
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int i = 0; i < kThreads; ++i) {
      threads.emplace_back([&, i] {
        together.arrive_and_wait();
        regions[i].dereg();
        regions[i].remap();
        ends[i].close();
        const std::scoped_lock lock(init_lock);
        sessions[i].finalize();
      });
    }
    threads.clear();
    rank.peer.meet();

    Connection fresh = later.open(rank);
    transfer(fresh, 256 * KiB);
    for (const Region& region : regions) expect_all(region.bytes(), kPoison);
  });
}

}  // namespace
}  // namespace weft::test
