// Usage: bystander PLUGIN abort|no-abort|dead-peer|live-peer [NAMESPACE NAMESPACE]
// Measures, for scripts/benchmark, what trouble on other connections costs a stream from rank 1 to
// rank 0. Each of those ranks runs on a processor of its own, and in its network namespace if the
// namespaces' files are given. All of a rank's connections belong to one context. The modes are:
//   abort      Rank 0 aborts 1,024 connections that each have a receive open and nothing to
//   receive.
//              It prints the abort's milliseconds, and those of the stream's longest pause.
//   no-abort   The same, except that the connections are aborted only after the measurement.
//   dead-peer  Rank 2 is killed, and both ranks then send to it and wait to receive from it. Rank 0
//              prints the stream's microseconds for each message, over the next two seconds.
//   live-peer  The same, except that rank 2 is killed only after the measurement.
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <future>
#include <list>
#include <thread>
#include <vector>

#include "common/unique_fd.h"
#include "nccl/checker/job.h"
#include "tool/bench/logger.h"
#include "tool/loader/plugin.h"

namespace {

using namespace std::chrono_literals;
using namespace weft::loader;
using weft::abi::Result;
using weft::checker::Job;
using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr std::size_t kDepth = 8, kIdleConnections = 1024;
constexpr int kVictim = 2;
constexpr auto kWarmUp = 300ms;

void require(Result result) {
  if (result != Result::success) throw std::runtime_error(name_of(result));
}

// Memory that the ranks share.
struct Shared {
  Handle handle;
  std::atomic<bool> peer_is_dead, finished;
};

// One end of a connection, with a registered buffer that all its messages use.
class End {
 public:
  End(Plugin& net, Comm* comm, bool sends, std::size_t size)
      : net_(net), comm_(comm), sends_(sends), bytes_(size) {
    require(net_.reg_mr(comm_, bytes_, weft::abi::kPtrHost, memory_));
  }

  // Posts a request if fewer than `depth` are open, and tests the oldest. Adds one to `finished` if
  // that request is done.
  Result step(std::size_t depth) {
    if (posted_ - finished < depth) {
      const ReceiveBuffer buffer{bytes_, 0, memory_};
      Request*& request = requests_[posted_ % kDepth] = nullptr;
      const Result result = sends_ ? net_.isend(comm_, bytes_, 0, memory_, request)
                                   : net_.irecv(comm_, {&buffer, 1}, request);
      if (result != Result::success) return result;
      posted_ += request != nullptr;
    }
    if (posted_ == finished) return Result::success;
    int done = 0;
    const Result result = net_.test(requests_[finished % kDepth], done, nullptr);
    finished += done != 0;
    return result;
  }
  bool has_posted() const { return posted_ > 0; }

  // Deregisters the buffer and closes the connection, as NCCL does when it aborts.
  void abort() {
    require(net_.dereg_mr(comm_, memory_));
    require(sends_ ? net_.close_send(comm_) : net_.close_recv(comm_));
  }

  std::size_t finished = 0;

 private:
  Plugin& net_;
  Comm* comm_;
  bool sends_;
  std::vector<std::byte> bytes_;
  Memory* memory_ = nullptr;
  std::array<Request*, kDepth> requests_{};
  std::size_t posted_ = 0;
};

struct Rank {
  // Opens a connection, and adds this rank's end to `ends` if it has one. Every rank must call it.
  void connect(int from, int to, std::size_t size, std::list<End>& ends) {
    Listener* listener = nullptr;
    if (number == to) require(net.listen(context, 0, shared.handle, listener));
    job.synchronize();
    Handle handle = shared.handle;
    job.synchronize();
    if (number != from && number != to) return;
    Comm* comm = nullptr;
    for (; comm == nullptr; std::this_thread::yield())
      require(number == to ? net.accept(listener, comm) : net.connect(context, 0, handle, comm));
    if (number == to) require(net.close_listen(listener));
    ends.emplace_back(net, comm, number == from, size);
  }

  Job& job;
  Shared& shared;
  int number;
  Plugin& net;
  Context* context;
};

void measure_abort(Rank& rank, bool aborts) {
  std::list<End> streams, idle;
  rank.connect(1, 0, 64 << 10, streams);
  for (std::size_t i = 0; i < kIdleConnections; ++i) rank.connect(1, 0, 4 << 10, idle);
  End& stream = streams.front();
  if (rank.number == 1) {
    while (!rank.shared.finished) require(stream.step(kDepth));
    return;
  }
  for (End& end : idle) {
    while (!end.has_posted()) require(end.step(1));
  }

  // The abort has a thread of its own, as it has in NCCL, where each communicator has a proxy
  // thread. The stream is watched for a further 500 ms, in which it recovers from the abort.
  const Clock::time_point start = Clock::now() + kWarmUp;
  auto abort = std::async(std::launch::async, [&] {
    std::this_thread::sleep_until(start);
    const Clock::time_point began = Clock::now();
    for (; aborts && !idle.empty(); idle.pop_front()) idle.front().abort();
    const Milliseconds taken = Clock::now() - began;
    std::this_thread::sleep_for(500ms);
    return taken;
  });
  Milliseconds longest_pause{};
  for (Clock::time_point last = start; abort.wait_for(0s) != std::future_status::ready;) {
    for (const std::size_t before = stream.finished; stream.finished == before;) {
      require(stream.step(kDepth));
      std::this_thread::yield();  // NCCL's proxy thread also yields while it waits.
    }
    const Clock::time_point now = std::max(Clock::now(), start);
    longest_pause = std::max<Milliseconds>(longest_pause, now - std::exchange(last, now));
  }
  std::printf("%.2f %.2f\n", abort.get().count(), longest_pause.count());
  rank.shared.finished = true;
}

void measure_dead_peer(Rank& rank, bool dies) {
  std::list<End> streams, others;
  rank.connect(1, 0, 8, streams);
  for (const int survivor : {0, 1}) {
    rank.connect(survivor, kVictim, 64 << 10, others);
    rank.connect(kVictim, survivor, 64 << 10, others);
  }
  // One message crosses each connection, so that the provider has made its own connections.
  for (bool all = false; !all; std::this_thread::yield()) {
    all = true;
    for (End& end : others) {
      if (end.finished == 0) require(end.step(1));
      all &= end.finished > 0;
    }
  }
  rank.job.expected_to_die = kVictim;
  if (rank.number == kVictim) {
    // The victim grants a receive to each survivor, so that their sends have something to write.
    for (End* end : {&others.front(), &*std::next(others.begin(), 2)}) require(end->step(1));
    for (;;) pause();
  }

  End& stream = streams.front();
  // Steps the stream, and once in 64 times the connections to the victim. As in NCCL, a connection
  // that has failed stays open and gets no further call.
  std::list<End> failed;
  std::size_t steps = 0;
  const auto step = [&] {
    require(stream.step(kDepth));
    if (++steps % 64 != 0 || !rank.shared.peer_is_dead || others.empty()) return;
    const bool healthy = others.front().step(1) == Result::success;
    (healthy ? others : failed).splice((healthy ? others : failed).end(), others, others.begin());
  };
  if (rank.number == 1) {
    while (!rank.shared.finished) step();
    return;
  }
  const auto stream_for = [&](Clock::duration length) {
    const std::size_t before = stream.finished;
    for (const Clock::time_point end = Clock::now() + length; Clock::now() < end;) step();
    return 1000 * Milliseconds(length).count() / static_cast<double>(stream.finished - before);
  };
  stream_for(kWarmUp);
  if (dies) kill(rank.job.pids[kVictim], SIGKILL);
  rank.shared.peer_is_dead = true;
  std::printf("%.3f\n", stream_for(2s));
  rank.shared.finished = true;
  if (!dies) kill(rank.job.pids[kVictim], SIGKILL);
}

// Moves the process to the namespace in this file, if it is not null, and to the first or the
// second of the processors that the process may use.
void move_to_host(int host, const char* network_namespace) {
  if (network_namespace != nullptr) {
    const weft::UniqueFd file(open(network_namespace, O_RDONLY));
    if (setns(file.number(), CLONE_NEWNET) != 0)
      throw std::system_error(errno, std::generic_category(), network_namespace);
  }
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  for (int processor = 0, seen = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &allowed) && seen++ != host) CPU_CLR(processor, &allowed);
  }
  // With only one processor the set is now empty, so the call fails and the ranks share that one.
  sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view mode = argc == 3 || argc == 5 ? argv[2] : "";
  const bool about_abort = mode == "abort" || mode == "no-abort";
  if (!about_abort && mode != "dead-peer" && mode != "live-peer") {
    throw std::invalid_argument(
        "usage: bystander PLUGIN abort|no-abort|dead-peer|live-peer [NAMESPACE NAMESPACE]");
  }
  void* memory =
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  Shared& shared = *new (memory) Shared{};
  if (argc == 3) setenv("NCCL_SOCKET_IFNAME", "lo", 0);

  const auto run_rank = [&](Job& job, int number) {
    const int host = std::min(number, 1);
    move_to_host(host, argc == 5 ? argv[3 + host] : nullptr);
    const auto net = Plugin::load(argv[1]);
    Rank rank{job, shared, number, *net, nullptr};
    require(net->init(rank.context, weft::bench::logger_for(number)));
    about_abort ? measure_abort(rank, mode == "abort")
                : measure_dead_peer(rank, mode == "dead-peer");
    // The rank ends with its requests in flight, since nothing more is measured.
    std::fflush(stdout);
    _exit(EXIT_SUCCESS);
  };
  return weft::checker::run_job(about_abort ? 2 : 3, 120, run_rank) ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bystander: %s\n", error.what());
  return EXIT_FAILURE;
}
