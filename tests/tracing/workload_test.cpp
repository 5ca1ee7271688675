// Workloads whose traces the Python tests in this folder check. Those tests select each workload by
// its name. Each workload also checks its own bytes and counts.
#include <sys/wait.h>
#include <unistd.h>

#include <cinttypes>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

using namespace std::chrono_literals;

// Drives both ends of a connection from one thread, so that timing cannot change which messages are
// sent eagerly.
class Lockstep {
 public:
  explicit Lockstep(Session& session)
      : ends(session.connect_to_self()), source(ends.sender, MiB), target(ends.receiver, 4 * MiB) {}

  // Posts a receive, and then sends a message that uses that receive's grant. The size must be too
  // large to go eagerly, or the sender must have no eager credit, since otherwise the message could
  // leave before the grant arrives.
  void receive_then_send(std::size_t size, int tag = 0) {
    Request* receive = ends.receiver.post(target.slice(0, MiB, tag));
    ends.sender.wait(ends.sender.post(source.slice(0, size, tag)));
    EXPECT_EQ(ends.receiver.wait(receive), static_cast<int>(size));
  }
  void send_then_receive(std::size_t size) {
    ends.sender.wait(ends.sender.post(source.slice(0, size)));
    EXPECT_EQ(ends.receiver.wait(ends.receiver.post(target.slice(0, MiB))), static_cast<int>(size));
  }

  Ends ends;
  Region source, target;
};

void close_and_print_counts(Connection& end, std::uint64_t messages, std::uint64_t eager) {
  end.close();
  const Totals totals = take_totals();
  EXPECT_EQ(totals.messages, messages);
  EXPECT_EQ(totals.eager, eager);
  std::printf("%scounts %s %" PRIu64 " %" PRIu64 " %" PRIu64, kFigure,
              totals.sending ? "send" : "recv", totals.bytes, totals.messages, totals.eager);
  for (const Totals::Rail& rail : totals.rails)
    std::printf(" %" PRIu64 " %" PRIu64, rail.bytes, rail.transfers);
  std::puts("");
}

// The harness removes WEFT_ variables from the environment, so the Python tests pass
// WEFT_TRACE_ROWS under the name ROWS.
Job job_on(Layout network) {
  Job job{.network = network};
  if (const char* rows = std::getenv("ROWS")) job.environment["WEFT_TRACE_ROWS"] = rows;
  return job;
}

TEST(Workload, TwoCommunicatorsOnOneWorker) {
  Job job = job_on({});
  job.environment.merge(std::map<std::string, std::string>{
      {"WEFT_WORKERS", "1"}, {"SLURM_JOB_ID", "77120"}, {"RANK", "5"}, {"WORLD_SIZE", "8"}});
  run_alone(job, [](Rank&) {
    Session first(abi::kNewestNet, 11), second(abi::kNewestNet, UINT64_MAX);
    Lockstep of_first(first), of_second(second);
    of_first.receive_then_send(300 * KiB);
    of_second.receive_then_send(400 * KiB);
  });
}

TEST(Workload, EveryKindOfTransfer) {
  run_alone(job_on({.rails = 2}), [](Rank&) {
    Session session;
    Lockstep pair(session);
    auto& [sender, receiver] = pair.ends;
    pair.receive_then_send(8);
    pair.receive_then_send(8);
    if (!on_tagged_protocol()) {
      pair.send_then_receive(100);
      pair.send_then_receive(0);
    }

    for_a_while([&] { EXPECT_EQ(sender.try_send(pair.source.all()), nullptr); });
    pair.receive_then_send(MiB);

    const std::array group{pair.target.slice(0, MiB, 5), pair.target.slice(MiB, MiB, 6),
                           pair.target.slice(2 * MiB, MiB, 5)};
    Request* receive = receiver.post_group(group);
    for (const auto& [tag, size] : {std::pair(6, 300 * KiB), {5, 20 * KiB}, {5, 30 * KiB}}) {
      sender.wait(sender.post(pair.source.slice(0, size, tag)));
    }
    receiver.wait(receive);

    std::vector<Request*> receives;
    const ReceiveBuffer small = pair.target.slice(0, 16 * KiB);
    while (Request* request = receiver.try_receive({&small, 1})) receives.push_back(request);
    for (Request* request : receives) {
      sender.wait(sender.post(pair.source.slice(0, 16 * KiB)));
      receiver.wait(request);
    }
    pair.receive_then_send(16 * KiB);

    const std::uint64_t eager = on_tagged_protocol() ? 0 : 2;
    close_and_print_counts(sender, 39 + eager, eager);
    close_and_print_counts(receiver, 39 + eager, eager);
  });
}

TEST(Workload, TwentyTags) {
  run_alone({}, [](Rank&) {
    Session session;
    Lockstep pair(session);
    for (int i = 0; i < 40; ++i) pair.receive_then_send(16 * KiB + i, i % 20);
  });
}

TEST(Workload, AbortsAndErrors) {
  run_alone({.network = {.rails = 2}}, [](Rank&) {
    Session session;
    Lockstep oversized(session);
    EXPECT_EQ(oversized.ends.sender.try_send(oversized.source.all()), nullptr);
    Request* receive = oversized.ends.receiver.post(oversized.target.slice(0, 16 * KiB));
    EXPECT_NE(oversized.ends.sender.outcome(oversized.source.all()), Result::success);
    EXPECT_NE(oversized.ends.receiver.outcome(receive), Result::success);

    Lockstep unanswered(session), abandoned(session);
    EXPECT_EQ(unanswered.ends.sender.try_send(unanswered.source.all()), nullptr);
    abandoned.ends.receiver.post(abandoned.target.all());
    abandoned.ends.sender.post(abandoned.source.all());

    Listening listening = session.listen();
    EXPECT_OK(session.plugin().close_listen(listening.listener));
    session.connect_failure(listening.handle);
    Memory* memory = nullptr;
    EXPECT_NE(session.plugin().reg_mr(unanswered.ends.sender.comm(), {}, 77, memory),
              Result::success);
    EXPECT_EQ(take_warnings().size(), 4U);
  });
}

void one_transfer(std::size_t size, int version = abi::kNewestNet) {
  Session session(version);
  Lockstep(session).receive_then_send(size);
}

TEST(Workload, Reloads) {
  run_alone({}, [](Rank&) {
    for (const int version : {12, 6, 10}) one_transfer(1000 + version, version);
  });
}

void in_a_child(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    body();
    std::exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Workload, Forks) {
  run_alone({}, [](Rank&) {
    {
      Session session;
      Lockstep pair(session);
      Request* receive = pair.ends.receiver.post(pair.target.all());
      in_a_child([] { _exit(0); });
      pair.ends.sender.wait(pair.ends.sender.post(pair.source.slice(0, 1001)));
      pair.ends.receiver.wait(receive);
    }
    in_a_child([] { one_transfer(1002); });
    one_transfer(1003);
  });
}

TEST(Workload, ALateReceiver) {
  run_connected({.network = {.rails = 4}}, [](Rank& rank, Connection& connection) {
    const Region region(connection, MiB);
    for (int i = 0; i < 4; ++i) {
      if (!connection.sends()) std::this_thread::sleep_for(300ms);
      connection.wait(connection.post(region.all()));
    }
    if (!connection.sends()) std::printf("%sthe receiver is %d\n", kFigure, getpid());
    rank.peer.meet();
  });
}

}  // namespace
}  // namespace weft::test
