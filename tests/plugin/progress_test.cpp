// Tests of progress. NCCL has no call that only makes progress, and stops calling once its requests
// are done. So the peer must need no further call from a rank whose request was reported done, and
// the backstop thread must do any work that is left.
#include <atomic>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

// Checks, with the backstop off, that a rank can finish a connect or a transfer without further
// calls by a peer that has already finished it. After each step, a rank waits at a barrier and
// makes no call into the plugin.
void expect_no_need_of_further_calls(const Layout& network) {
  run_pair({.network = network, .environment = {{"WEFT_BACKSTOP", "no"}}}, [](Rank& rank) {
    Session session;
    for (const bool sending : {rank.index == 0, rank.index == 1}) {
      Connection connection = session.open(rank.peer, sending);
      rank.peer.meet();
      EXPECT_EQ(backstop_threads(), 0);
      for (const std::size_t size : {32 * MiB, 0 * KiB, 1 * KiB, 1 * KiB, 0 * KiB, 8 * KiB, MiB}) {
        transfer(connection, size);
        rank.peer.meet();
      }
      for (int seed = 0; seed < 40; ++seed) {
        stream(connection, random_plan(seed, 1 + seed));
        rank.peer.meet();
      }
    }
  });
}

// Labels: data-path
TEST(WithoutTheBackstop, TransfersFinishOnOneRail) { expect_no_need_of_further_calls({}); }

// Labels: data-path
TEST(WithoutTheBackstop, TransfersFinishOnVethRails) {
  expect_no_need_of_further_calls({Wiring::veth, 4});
}

// The first message on a rail also has to set up the provider's own connection.
TEST(WithoutTheBackstop, TheFirstMessagesToANewPeerFinish) {
  run_pair({.network = {.rails = 4}, .environment = {{"WEFT_BACKSTOP", "no"}}}, [](Rank& rank) {
    for (const std::size_t size : {0 * KiB, 1 * KiB, 64 * KiB, 4 * MiB}) {
      Session session;
      Connection connection = session.open(rank);
      for (int i = 0; i < 12; ++i) {
        rank.peer.meet();
        transfer(connection, size);
      }
      rank.peer.meet();
    }
  });
}

std::atomic<bool> blocking = false;
std::atomic<int> blocked_calls = 0;

void block_if_asked() {
  if (!blocking) return;
  ++blocked_calls;
  blocking.wait(true);
}

void blocking_logger(abi::LogLevel, unsigned long, const char*, int, const char*, ...) {
  block_if_asked();
}

Result blocking_profiler(void** event, int, void*, std::int64_t, void*) {
  block_if_asked();
  *event = &blocking;
  return Result::success;
}

void* profiled_receive(Connection& receiver, const Region& region) {
  void *data = region.bytes().data(), *memory = region.all().memory, *parent = &blocking,
       *request = nullptr;
  std::size_t size = region.bytes().size();
  int tag = 0;
  EXPECT_OK(raw_table<abi::NetV12>(12).irecv(receiver.comm(), 1, &data, &size, &tag, &memory,
                                             &parent, &request));
  return request;
}

// Starts threads whose calls into the plugin block in NCCL's logger or profiler, and releases them
// when the peer rank has met this one twice. A stall warning from the backstop blocks in the logger
// too. All these connections share one worker with the connection to the peer, so a call that
// blocked while it held the worker's lock would stop that worker from answering keepalives.
void block_in_every_way(Session& session, const Rank& rank) {
  Ends closing = session.connect_to_self(), failing = session.connect_to_self(),
       starting = session.connect_to_self(), stopping = session.connect_to_self();
  const Region failed(failing.receiver, 8), started(starting.receiver, 8),
      stopped(stopping.receiver, 8), source(stopping.sender, 8);
  void* context = nullptr;
  EXPECT_OK(
      raw_table<abi::NetV12>(12).init(&context, 0, nullptr, blocking_logger, blocking_profiler));
  auto* const finished = static_cast<Request*>(profiled_receive(stopping.receiver, stopped));
  stopping.sender.wait(stopping.sender.post(source.all()));
  failing.sender.close();

  blocking = true;
  std::atomic<bool> error_returned = false;
  std::array threads{std::thread([&] { closing.sender.close(); }),
                     std::thread([&] { profiled_receive(starting.receiver, started); }),
                     std::thread([&] { stopping.receiver.wait(finished); }), std::thread([&] {
                       EXPECT_EQ(failing.receiver.outcome(failed.all()), Result::remote_error);
                       error_returned = true;
                     })};
  until("the logger and both calls of the profiler block", [] { return blocked_calls >= 3; });
  rank.peer.meet();
  rank.peer.meet();
  EXPECT_FALSE(error_returned) << "its warning has not reached the logger";
  blocking = false;
  blocking.notify_all();
  for (std::thread& thread : threads) thread.join();
  starting.receiver.close();
  EXPECT_OK(raw_table<abi::NetV12>(12).finalize(context));
}

// Labels: data-path
TEST(Backstop, AnswersPeersWhileTheLoggerAndTheProfilerBlock) {
  run_pair({.environment = {{"WEFT_WORKERS", "1"}}}, [](Rank& rank) {
    rank.index == 0 ? setenv("WEFT_PEER_TIMEOUT", "2", 1) : setenv("WEFT_STALL_WARNING", "1", 1);
    Session session;
    Connection connection = session.open(rank.peer, rank.index == 1);
    const Region region(connection, MiB);
    if (rank.index == 1) {
      block_in_every_way(session, rank);
      connection.wait(connection.post(region.all()));
      // On a slow machine, a stall warning may have been recorded before the blocking logger was
      // installed. It is discarded, because a warning that is left in the log fails the test.
      take_warnings();
      return;
    }
    rank.peer.meet();
    Request* request = connection.post(region.all());
    const Clock::time_point end = Clock::now() + std::chrono::seconds(4);
    until("the peer has been waited for twice as long as a silent one would be", [&] {
      EXPECT_FALSE(connection.done(request));
      return Clock::now() > end;
    });
    rank.peer.meet();
    connection.wait(request);
  });
}

TEST(Backstop, HasItsWarningsLoggedThoughNcclMakesNoCall) {
  run_alone({.environment = {{"WEFT_STALL_WARNING", "1"}}}, [](Rank&) {
    Session session;
    Ends ends = session.connect_to_self();
    const Region region(ends.receiver, 8);
    ends.receiver.post(region.all());
    until("the stall is reported", [] { return !take_warnings().empty(); });
  });
}

TEST(Backstop, IsOneThreadThatEndsWithTheLastFinalize) {
  run_alone({}, [](Rank&) {
    Session first, second;
    first.listen();
    second.listen();
    until("the backstop runs", [] { return backstop_threads() > 0; });
    first.finalize();
    EXPECT_EQ(backstop_threads(), 1);
    second.finalize();
    until("the backstop has gone", [] { return backstop_threads() == 0; });
  });
}

TEST(Backstop, EndsWithTheLastCloseWhereThereIsNoFinalize) {
  run_alone({}, [](Rank&) {
    Session session(10);
    for (int round = 0; round < 2; ++round) {
      Ends ends = session.connect_to_self();
      until("the backstop runs", [] { return backstop_threads() > 0; });
      ends.sender.close();
      EXPECT_EQ(backstop_threads(), 1);
      ends.receiver.close();
      until("the backstop has gone", [] { return backstop_threads() == 0; });
    }
  });
}

}  // namespace
}  // namespace weft::test
