// Ranks as processes, and the little memory that they share.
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

struct Team {
  void meet() { pthread_barrier_wait(&barrier); }

  int ranks;
  pthread_barrier_t barrier;
  ncclUniqueId id;
  std::array<pid_t, kMaxRanks> pids;
  std::atomic<int> doomed = -1;  // A rank whose death is part of the test.

  // The least that must have crossed the network, summed over the ranks.
  std::atomic<std::uint64_t> collective_bytes, point_to_point_bytes;
};

// Forks before any CUDA call. The first failure, or the time limit, ends every rank.
// Returns the team if all went well.
const Team* run_team(int ranks, unsigned seconds, const std::function<void(Team&, int)>& body);

}  // namespace weft::checker
