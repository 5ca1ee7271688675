// Forks a job's ranks, watches them, and turns what happens to them into the test's result.
#include "plugin/harness/job.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <sstream>

#include "common/text.h"
#include "plugin/harness/log.h"
#include "plugin/harness/session.h"

namespace weft::test {
namespace {

// The exit status of a rank that has skipped the test.
constexpr int kSkipped = 77;
constexpr auto kJobLimit = 4 * kPatience;

// Ends a rank at its first failure or skip. GoogleTest's own listener has printed the message by
// the time this listener runs.
class ExitOnVerdict : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.passed()) return;
    std::fflush(nullptr);
    _exit(result.skipped() ? kSkipped : 1);
  }
};

void drop_inherited_settings(const Job& job) {
  std::vector<std::string> names{"NCCL_SOCKET_IFNAME"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text(*entry);
    const bool chooses_the_suite =
        text.starts_with("WEFT_PROTOCOL=") || text.starts_with("WEFT_FABRIC=");
    if (chooses_the_suite && job.machine.empty()) continue;
    if (text.starts_with("WEFT_")) names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

[[noreturn]] void run_rank(const Job& job, const Network& network, int index, Channel peer,
                           const Role& role) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // malloc is limited to one arena, because malloc_trim does not release the top of a thread's
  // arena. Tens of MiB of freed memory could otherwise stay resident and spoil the tests that
  // measure memory.
  mallopt(M_ARENA_MAX, 1);
  testing::UnitTest::GetInstance()->listeners().Append(new ExitOnVerdict);
  try {
    drop_inherited_settings(job);
    setenv("WEFT_EVENTS_DIR", "none", 1);
    // Stall warnings are turned off and the rail timeout is lengthened, because with the defaults a
    // busy machine could cause a warning or the loss of a rail that the test does not expect.
    setenv("WEFT_STALL_WARNING", "0", 1);
    setenv("WEFT_RAIL_TIMEOUT", "10000", 1);
    Rank rank{index, network.enter(index), peer};
    for (const auto& [name, value] : job.environment) setenv(name.c_str(), value.c_str(), 1);
    role(rank);
    EXPECT_EQ(take_warnings(), Lines{}) << "the test expected no such warning";
    EXPECT_TRUE(on_efa() || take_gpu_warnings().empty()) << "TCP never offers GPU memory";
  } catch (const std::exception& error) {
    ADD_FAILURE() << "exception: " << error.what();
  }
  // The rank ends with exit and not _exit, because the libraries' destructors and the leak check
  // are under test too.
  std::exit(0);
}

class Process {
 public:
  explicit Process(const std::function<void()>& body) : output_(memfd_create("rank", 0)) {
    std::fflush(nullptr);
    pid_ = fork();
    if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (pid_ > 0) return;
    dup2(output_, STDOUT_FILENO);
    dup2(output_, STDERR_FILENO);
    body();
  }
  Process(const Process&) = delete;
  ~Process() {
    if (!status_) {
      kill(pid_, SIGKILL);
      waitpid(pid_, nullptr, 0);
    }
    close(output_);
  }

  std::optional<int> status() {
    if (int status = 0; !status_ && waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
    return status_;
  }

  std::string output() const {
    std::ostringstream text;
    text << std::ifstream("/proc/self/fd/" + std::to_string(output_)).rdbuf();
    return text.str();
  }

 private:
  int output_;
  pid_t pid_;
  std::optional<int> status_;
};

using Processes = std::vector<std::unique_ptr<Process>>;

enum class Verdict { running, passed, skipped, failed };

Verdict judge(std::optional<int> status, bool victim) {
  if (!status) return victim ? Verdict::passed : Verdict::running;
  if (WIFSIGNALED(*status)) {
    return victim && WTERMSIG(*status) == SIGKILL ? Verdict::passed : Verdict::failed;
  }
  if (WEXITSTATUS(*status) == kSkipped) return Verdict::skipped;
  return WEXITSTATUS(*status) == 0 ? Verdict::passed : Verdict::failed;
}

Verdict supervise(const Job& job, Processes& ranks) {
  for (const auto deadline = Clock::now() + kJobLimit; Clock::now() < deadline;) {
    bool running = false;
    for (int i = 0; i < std::ssize(ranks); ++i) {
      const Verdict verdict = judge(ranks[i]->status(), job.victim == i);
      if (verdict == Verdict::failed || verdict == Verdict::skipped) return verdict;
      running |= verdict == Verdict::running;
    }
    if (!running) return Verdict::passed;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return Verdict::running;
}

std::string describe(std::optional<int> status) {
  if (!status) return "was still running";
  if (WIFSIGNALED(*status)) return std::string("died: ") + strsignal(WTERMSIG(*status));
  return "exited with " + std::to_string(WEXITSTATUS(*status));
}

void await_dead_or_stopped(pid_t process) {
  const std::string folder = "/proc/" + std::to_string(process);
  until("the peer is dead or stopped", [&] {
    std::string status;
    std::getline(std::ifstream(folder + "/status"), status, '\0');
    // A zombie counts as dead only once its other threads have ended, because its sockets and
    // queues are freed with the last of them.
    return status.empty() || contains(status, "State:\tT") ||
           (contains(status, "State:\tZ") && contains(status, "Threads:\t1\n"));
  });
}

}  // namespace

bool on_tagged_protocol() {
  static const bool tagged = iequals(environment("WEFT_PROTOCOL"), "tagged") ||
                             (on_efa() && !efa::Machine().hardware().write);
  return tagged;
}

bool on_efa_fabric() {
  return on_efa() && (on_tagged_protocol() || iequals(environment("WEFT_FABRIC"), "efa") ||
                      libfabric_version() < kFirstWithDirectFabric);
}

bool has_failover() {
  if (!on_efa()) return !on_tagged_protocol();
  return !on_efa_fabric() && libfabric_version() >= kFirstWithEfaFailover;
}

void run(const Job& job, const std::vector<Role>& roles) {
  if (const auto reason = Network::why_unavailable(job.network, job.machine)) {
    GTEST_SKIP() << *reason;
  }
  const Network network(job.network, job.machine);
  const ChannelPair channels;
  Processes ranks;
  ranks.reserve(roles.size());
  for (int i = 0; i < std::ssize(roles); ++i) {
    ranks.push_back(std::make_unique<Process>(
        [&] { run_rank(job, network, i, channels.end(i % 2), roles[i]); }));
  }
  const Verdict verdict = supervise(job, ranks);

  std::string printed, report;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const std::string output = ranks[i]->output();
    printed += output;
    report += "--- rank " + std::to_string(i) + " " + describe(ranks[i]->status()) + "\n" + output;
  }
  if (verdict == Verdict::running) FAIL() << "the job passed its deadline\n" << report;
  // The output is searched for a sanitizer's report, because a rank that was killed has no exit
  // status to show one.
  if (verdict == Verdict::failed || contains(printed, "Sanitizer:")) FAIL() << report;
  if (verdict == Verdict::skipped) {
    constexpr std::string_view kBeforeReason = ": Skipped\n";
    const std::size_t reason = printed.find(kBeforeReason) + kBeforeReason.size();
    GTEST_SKIP() << printed.substr(reason, printed.find('\n', reason) - reason);
  }
  std::istringstream lines(printed);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(kFigure)) std::puts(line.c_str());
  }
}

void await_signal(const Rank& victim) {
  // An emulated NIC stops with its process, so the victim first waits for its NIC to send what a
  // real NIC would still send afterwards.
  if (on_efa()) for_a_while([] {});
  victim.peer.tell(getpid());
  for (;;) pause();
}

void signal_peer(const Rank& rank, int signal) {
  const auto victim = rank.peer.hear<pid_t>();
  ASSERT_EQ(kill(victim, signal), 0);
  await_dead_or_stopped(victim);
}

void pause_self(const Rank& rank) {
  rank.peer.tell(getpid());
  ASSERT_EQ(raise(SIGSTOP), 0);
}

pid_t await_paused_peer(const Rank& rank) {
  const auto paused = rank.peer.hear<pid_t>();
  await_dead_or_stopped(paused);
  return paused;
}

}  // namespace weft::test
