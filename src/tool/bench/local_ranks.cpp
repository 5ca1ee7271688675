// Forks the ranks of a run that has no launcher, connects them with socket pairs, and waits for
// them.
#include "tool/bench/local_ranks.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <system_error>
#include <thread>

#include "common/format.h"

namespace weft::bench {
namespace {

// Once a rank has failed, the other ranks get this long to print their own errors before they are
// killed.
constexpr std::chrono::seconds kGrace(1);

class Children {
 public:
  ~Children() {
    for (const auto& [pid, rank] : ranks_) kill(pid, SIGKILL);
    for (const auto& [pid, rank] : ranks_) waitpid(pid, nullptr, 0);
  }

  // Forks a rank, and returns true in the child and false in the parent. The child must leave by
  // exit and never by unwinding, because the destructor of its copy of this object would kill the
  // other ranks.
  bool fork_rank(int rank) {
    const pid_t parent = getpid();
    const pid_t child = fork();
    if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a rank");
    if (child > 0) {
      ranks_[child] = rank;
      return false;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) std::_Exit(EXIT_FAILURE);
    return true;
  }

  bool all_succeed() {
    while (!ranks_.empty() && !failed_) reap(0);
    const auto deadline = std::chrono::steady_clock::now() + kGrace;
    while (!ranks_.empty() && std::chrono::steady_clock::now() < deadline) {
      if (!reap(WNOHANG)) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    return !failed_;
  }

 private:
  // Collects the status of one rank that has ended, and returns false if none has. `flags` goes to
  // waitpid, so the call blocks unless it is WNOHANG.
  bool reap(int flags) {
    int status = 0;
    const auto child = ranks_.extract(waitpid(-1, &status, flags));
    if (!child) return false;
    if (WIFSIGNALED(status)) {
      std::cerr << formatted("weft bench: rank {} died of signal {} ({})\n", child.mapped(),
                             WTERMSIG(status), strsignal(WTERMSIG(status)));
    }
    failed_ |= status != 0;
    return true;
  }

  std::map<pid_t, int> ranks_;
  bool failed_ = false;
};

// The environment variable in which restart_as_rank() passes a rank's number and the descriptors of
// its sockets to the program that it executes.
constexpr const char* kRankVariable = "_WEFT_BENCH_RANK";

// Replaces this forked child with a fresh execution of the same command line, which resumes as
// `rank`. This is done only under Nsight Systems, which records nothing of a child that has forked
// without an exec.
void restart_as_rank(int rank, const std::vector<Socket>& sockets) {
  std::string handover = std::to_string(rank);
  for (const Socket& socket : sockets) {
    handover += formatted(" {}", socket.descriptor());
    if (socket.is_open()) fcntl(socket.descriptor(), F_SETFD, 0);
  }
  setenv(kRankVariable, handover.c_str(), 1);
  std::vector<std::string> words;
  std::ifstream command("/proc/self/cmdline");
  for (std::string word; std::getline(command, word, '\0');) words.push_back(word);
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  execv(std::filesystem::read_symlink("/proc/self/exe").c_str(), arguments.data());
  std::perror("weft bench: cannot start a rank under the profiler");
  std::_Exit(EXIT_FAILURE);
}

[[noreturn]] void resume_as_rank(const RankMain& rank_main, std::istringstream handover) {
  int rank = 0;
  handover >> rank;
  std::vector<Socket> sockets;
  for (int descriptor = 0; handover >> descriptor;) sockets.emplace_back(descriptor);
  std::exit(rank_main(rank, std::move(sockets)));
}

// NOLINTNEXTLINE(bugprone-exception-escape): a child must not unwind into its parent's frames.
[[noreturn]] void become_rank(const RankMain& rank_main, int rank,
                              std::vector<Socket> sockets) noexcept {
  if (std::getenv("NVTX_INJECTION64_PATH")) restart_as_rank(rank, sockets);
  std::exit(rank_main(rank, std::move(sockets)));
}

}  // namespace

bool run_local_ranks(int count, const RankMain& rank_main) {
  if (const char* handover = std::getenv(kRankVariable))
    resume_as_rank(rank_main, std::istringstream(handover));
  // SIGCHLD may have been inherited as ignored, and the ranks' exit statuses would then be lost.
  std::signal(SIGCHLD, SIG_DFL);
  Children children;
  // Each end of a socket pair stays open in only one process, so that the other end sees it close
  // when that rank dies.
  std::vector<Socket> root_sockets(1);
  for (int rank = 1; rank < count; ++rank) {
    std::vector<Socket> sockets(1);
    std::tie(root_sockets.emplace_back(), sockets[0]) = Socket::pair();
    if (children.fork_rank(rank)) {
      root_sockets.clear();
      become_rank(rank_main, rank, std::move(sockets));
    }
  }
  if (children.fork_rank(0)) become_rank(rank_main, 0, std::move(root_sockets));
  root_sockets.clear();
  return children.all_succeed();
}

}  // namespace weft::bench
