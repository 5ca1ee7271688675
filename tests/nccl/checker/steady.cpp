// The checker's steady job, which runs all-reduces until it is killed, and in which one rank can be
// made to misbehave.
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <iostream>
#include <thread>

#include "common/format.h"
#include "nccl/checker/scenarios.h"

namespace weft::checker {

void steady(Rank& rank) {
  using Clock = std::chrono::steady_clock;
  const Setup& setup = rank.setup;
  rank.job.expected_to_die = setup.culprit;
  const Communicator comm = rank.connect();
  for (int warm_up = 0; warm_up < 3; ++warm_up) rank.all_reduce(comm, rank.max_count);
  std::cout << formatted("rank {} runs as process {}\n", rank.number, getpid()) << std::flush;
  Clock::duration shortest = Clock::duration::max();
  for (ncclResult_t result = ncclSuccess; result == ncclSuccess;) {
    const bool at_fault = rank.number == setup.culprit && std::filesystem::exists(setup.fault_file);
    if (at_fault && setup.fault == "skip") break;
    if (at_fault && setup.fault == "straggle")
      std::this_thread::sleep_for(
          std::max<Clock::duration>(2 * shortest, std::chrono::milliseconds(100)));
    const Clock::time_point start = Clock::now();
    rank.start_all_reduce(comm, at_fault && setup.fault == "mismatch" ? 16 : rank.max_count);
    result = rank.wait(comm);
    if (!at_fault) shortest = std::min(shortest, Clock::now() - start);
  }
  // A rank that has an error stays, so that it can still be asked. The time limit ends it.
  for (;;) pause();
}

}  // namespace weft::checker
