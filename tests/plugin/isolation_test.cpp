// Tests that an abort, or a peer that is paused or dead, costs the worker's other connections
// little.
// Labels of every test here: needs-failover
#include <csignal>
#include <list>

#include "plugin/harness/faults.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

// A connection from rank 0 to rank 1, with a buffer that has a registration of its own.
struct Link {
  Link(const Rank& rank, Session& session, std::size_t size)
      : connection(session.open(rank)), region(connection, size) {}

  Connection connection;
  Region region;
};

// Every aborted connection has a receive open, to which its sender never sends.
// Labels: abort
TEST(AbortOfManyIdleConnections, CostsAFewFencesAndHarmsNoOtherConnection) {
  run_with_failover({.network = {.rails = 2}}, [](Rank& rank, Session& session) {
    Connection bystander = session.open(rank);
    std::list<Link> links;
    while (links.size() < 256) {
      Link& link = links.emplace_back(rank, session, 4 * KiB);
      if (rank.index == 1) link.connection.post(link.region.all());
    }
    transfer(bystander, MiB);
    Stream traffic(bystander, large_plan());
    for (; rank.index == 1 && !links.empty(); links.pop_front()) traffic.step();
    run_streams({&traffic});
    if (rank.index == 0) return;
    const std::size_t fences = take_fences();
    EXPECT_GE(fences, 1U);
    EXPECT_LE(fences, 4U);
  });
}

// The paused peer has granted more writes than the sender's queues hold. The peer timeout is off,
// so that the healthy connection cannot be rescued by the failure of the others.
// Labels: slow, scale
TEST(PausedPeer, WithThousandsOfOpenReceivesDoesNotBlockAHealthyPeer) {
  constexpr std::size_t kDepth = 8, kSize = 256;
  const Job job{.environment = {{"WEFT_PEER_TIMEOUT", "0"}, {"WEFT_EAGER_MAX", "0"}}};
  run_with_failover(job, [&](Rank& rank, Session& session) {
    std::list<Link> links;
    while (links.size() < 1024) {
      const Link& link = links.emplace_back(rank, session, kDepth * kSize);
      if (rank.index == 0) write_payload(link.region.bytes(), links.size());
    }
    transfer(links.front().connection, MiB);
    std::map<Link*, std::vector<Request*>> requests;
    // Posts whatever the plugin will take, and returns true once it has taken everything.
    const auto post_all = [&] {
      bool all = true;
      for (Link& link : links) {
        for (std::vector<Request*>& posted = requests[&link]; posted.size() < kDepth;) {
          const ReceiveBuffer slot = link.region.slice(posted.size() * kSize, kSize);
          Request* request = rank.index == 0 ? link.connection.try_send(slot)
                                             : link.connection.try_receive({&slot, 1});
          if (request == nullptr) break;
          posted.push_back(request);
        }
        all &= requests[&link].size() == kDepth;
      }
      return all;
    };

    if (rank.index == 1) {
      until("every receive is posted", post_all);
      throughout(500ms, [&] { links.front().connection.done(requests[&links.front()].front()); });
      pause_self(rank);
    } else {
      Ends healthy = session.connect_to_self();
      const pid_t paused = await_paused_peer(rank);
      throughout(500ms, post_all);
      stream(healthy.sender, healthy.receiver, large_plan());
      kill(paused, SIGCONT);
      until("every send is posted", post_all);
    }
    for (std::uint64_t seed = 0; Link & link : links) {
      for (Request* request : requests[&link]) link.connection.wait(request);
      expect_payload(link.region.bytes(), kDepth * kSize, ++seed);
    }
  });
}

// The peer timeout outlasts kPatience, so only the peer's refusals can end the wait.
// Labels: needs-tcp, dead-peer
TEST(KilledTcpPeer, IsFoundToBeGoneWithoutAStormOfConnectionAttempts) {
  SKIP_ON_EFA("EFA makes no connections");
  Job job = on_rails(4);
  job.environment["WEFT_PEER_TIMEOUT"] = "1000";
  job.victim = 1;
  run_failover(job, [](Rank& rank, Connection& connection) {
    transfer(connection, MiB);
    const Region region(connection, MiB);
    if (rank.index == 1) {
      Request* request = connection.post(region.all());
      for_a_while([&] { EXPECT_FALSE(connection.done(request)); });
      await_signal(rank);
    }
    signal_peer(rank, SIGKILL);
    const Clock::time_point killed = Clock::now();
    const std::int64_t before = tcp_connection_attempts();
    EXPECT_EQ(connection.outcome(region.all()), Result::remote_error);
    take_rail_events();
    expect_one_warning({"logs"});
    // The worker must also leave the dead peer alone while the failed connection stays open.
    std::this_thread::sleep_for(1s);
    const std::int64_t attempts = tcp_connection_attempts() - before;
    EXPECT_GT(attempts, 0);
    // The worker's timers make about one attempt in 2 ms. One for each progress pass would be a
    // storm.
    EXPECT_LT(attempts, (Clock::now() - killed) / 1ms);
  });
}

}  // namespace
}  // namespace weft::test
