// The checker's soak, which verifies every operation for as long as it is asked to, while it makes,
// aborts and destroys other communicators.
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <iostream>
#include <random>
#include <thread>

#include "common/format.h"
#include "nccl/checker/scenarios.h"

namespace weft::checker {
namespace {

// How long each cycle runs operations between making its communicators and ending them.
constexpr std::chrono::seconds kTrafficInACycle{3};

// Aborts `doomed` while it and `survivor` both have all-reduces under way. `spare` has the stream
// and the buffers of the doomed communicator.
void abort_beside(Rank& rank, const Communicator& survivor, Rank& spare, const Communicator& doomed,
                  std::minstd_rand& random) {
  // One rank starts an all-reduce more than the others, which can therefore never finish.
  const bool ahead = rank.number == static_cast<int>(random() % rank.job.ranks);
  const std::chrono::milliseconds delay((random() + 7 * rank.number) % 20);
  rank.all_reduce(survivor, rank.max_count, [&] {
    for (int i = 0; i < 2 + ahead; ++i) spare.start_all_reduce(doomed, spare.max_count);
    // NCCL would refuse to start an operation once a peer's abort had reached it.
    rank.job.synchronize();
    std::this_thread::sleep_for(delay);
    spare.nccl.check(spare.nccl.ncclCommAbort(doomed.handle), "ncclCommAbort");
  });
  spare.cuda.check(spare.cuda.cudaStreamSynchronize(spare.stream), "cudaStreamSynchronize");
}

}  // namespace

void soak(Rank& rank) {
  using Clock = std::chrono::steady_clock;
  Rank spare(rank.setup, rank.job, rank.number);
  std::minstd_rand random;  // Every rank draws the same numbers.
  const Communicator lasting = rank.connect();
  every_operation(rank, lasting, rank.max_count);
  std::cout << formatted("rank {} is soaking as process {}\n", rank.number, getpid()) << std::flush;

  std::size_t aborts = 0, rounds = 0;
  do {
    rank.job.restart_time_limit();
    // A plugin that gives communicators two sets of endpoints in turn opens a new set for `brief`,
    // and lets `doomed` share the set of `lasting`.
    const Communicator brief = rank.connect(), doomed = spare.connect();
    spare.all_reduce(doomed, spare.max_count);
    rank.all_reduce(brief, rank.max_count);
    const Clock::time_point end = Clock::now() + kTrafficInACycle;
    do {
      const std::size_t limit = std::max<std::size_t>(rank.max_count >> random() % 16, 1);
      const std::size_t count = 1 + random() % limit;
      every_operation(rank, lasting, count);
      rank.all_reduce(brief, count);
      ++rounds;
    } while (rank.job.from_rank_0(rank.number, Clock::now() < end));
    abort_beside(rank, lasting, spare, doomed, random);
    ++aborts;
    rank.all_reduce(brief, rank.max_count);
    rank.job.synchronize();
    rank.destroy(brief);
  } while (!rank.job.from_rank_0(rank.number, std::filesystem::exists(rank.setup.stop_file)));

  rank.destroy(lasting);
  if (rank.number == 0) {
    std::cout << formatted("{} rounds of every operation, and {} aborts\n", rounds, aborts);
  }
}

}  // namespace weft::checker
