// Forks the checker's ranks, and ends them all when one fails.
#include "nccl/checker/job.h"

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

Job& make_job(int ranks, unsigned seconds) {
  void* memory =
      mmap(nullptr, sizeof(Job), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  Job& job = *new (memory) Job{.ranks = ranks, .time_limit = seconds};
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&job.barrier, &shared, ranks);
  return job;
}

[[noreturn]] void run_rank(Job& job, int rank, const std::function<void(Job&, int)>& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  job.restart_time_limit();
  try {
    body(job, rank);
  } catch (const std::exception& error) {
    std::cerr << formatted("rank {}: {}\n", rank, error.what());
    // Exit handlers are skipped after a failure, because they could wait for a GPU kernel that
    // never ends.
    std::_Exit(EXIT_FAILURE);
  }
  // Exit handlers run after a success, because a crash in one of them is a failure too.
  std::exit(EXIT_SUCCESS);
}

}  // namespace

bool Job::from_rank_0(int rank, bool value) {
  if (rank == 0) broadcast = value;
  synchronize();
  value = broadcast;
  synchronize();
  return value;
}

void Job::restart_time_limit() const { alarm(time_limit); }

const Job* run_job(int ranks, unsigned seconds, const std::function<void(Job&, int)>& body) {
  Job& job = make_job(ranks, seconds);
  for (int rank = 0; rank < ranks; ++rank) {
    const pid_t pid = fork();
    if (pid < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (pid == 0) run_rank(job, rank, body);
    job.pids[rank] = pid;
  }
  std::array<pid_t, kMaxRanks> running = job.pids;
  bool passed = true;
  int status = 0;
  for (pid_t pid = 0; (pid = wait(&status)) > 0;) {
    const auto rank = std::ranges::find(running, pid) - running.begin();
    running[rank] = 0;
    if (status == 0 || rank == job.expected_to_die || !passed) continue;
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
  return passed ? &job : nullptr;
}

}  // namespace weft::checker
