#include "nccl/checker/team.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <iostream>
#include <system_error>

#include "common/format.h"

namespace weft::checker {
namespace {

Team& make_team(int ranks) {
  void* memory =
      mmap(nullptr, sizeof(Team), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  Team& team = *new (memory) Team{.ranks = ranks};
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&team.barrier, &shared, ranks);
  return team;
}

[[noreturn]] void be_rank(Team& team, int rank, unsigned seconds,
                          const std::function<void(Team&, int)>& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(seconds);
  try {
    body(team, rank);
  } catch (const std::exception& error) {
    std::cerr << formatted("rank {}: {}\n", rank, error.what());
    std::_Exit(EXIT_FAILURE);  // Exit handlers could wait for a kernel that never ends.
  }
  std::exit(EXIT_SUCCESS);  // With them, since a crash there is a failure too.
}

}  // namespace

const Team* run_team(int ranks, unsigned seconds, const std::function<void(Team&, int)>& body) {
  Team& team = make_team(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    const pid_t pid = fork();
    if (pid < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (pid == 0) be_rank(team, rank, seconds, body);
    team.pids[rank] = pid;
  }
  std::array<pid_t, kMaxRanks> running = team.pids;
  bool passed = true;
  int status = 0;
  for (pid_t pid = 0; (pid = wait(&status)) > 0;) {
    const auto rank = std::ranges::find(running, pid) - running.begin();
    running[rank] = 0;
    if (status == 0 || rank == team.doomed || !passed) continue;
    passed = false;
    if (WIFSIGNALED(status)) {
      std::cerr << formatted("rank {}: {}\n", rank,
                             WTERMSIG(status) == SIGALRM
                                 ? formatted("not finished after {} s", seconds)
                                 : strsignal(WTERMSIG(status)));
    }
    for (const pid_t other : running) {
      if (other != 0) kill(other, SIGKILL);
    }
  }
  return passed ? &team : nullptr;
}

}  // namespace weft::checker
