// Runs the checker's ranks as forked processes, and declares the memory that they share.
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>

#include "nccl/api/nccl.h"

namespace weft::checker {

inline constexpr int kMaxRanks = 16;

struct Job {
  void synchronize() { pthread_barrier_wait(&barrier); }
  // Returns rank 0's `value` on every rank. All ranks must call this function together.
  bool from_rank_0(int rank, bool value);
  // Gives the calling rank the whole time limit again.
  void restart_time_limit() const;

  int ranks;
  unsigned time_limit;  // In seconds.
  pthread_barrier_t barrier;
  ncclUniqueId id;
  bool broadcast;  // The value that from_rank_0 is passing on.
  std::array<pid_t, kMaxRanks> pids;
  // The rank whose death is part of the scenario, or -1 if there is none.
  std::atomic<int> expected_to_die = -1;

  // Lower bounds on the bytes that must have crossed the network, summed over the ranks.
  std::atomic<std::uint64_t> collective_bytes, point_to_point_bytes;
};

// Runs the body in one process for each rank. The caller must not have made any CUDA call, because
// CUDA does not survive a fork. The first failure, or the time limit, ends every rank. Returns the
// shared state if every rank succeeded, and otherwise null.
const Job* run_job(int ranks, unsigned seconds, const std::function<void(Job&, int)>& body);

}  // namespace weft::checker
