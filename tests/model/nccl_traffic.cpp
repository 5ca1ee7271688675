// Usage: nccl_traffic NCCL CUDART all-reduce|all-to-all GPUS BYTES COUNT
// Makes real NCCL run a collective COUNT times, on two hosts with that many GPUs each, for
// tests/model/proxy_test.py to record. The all-reduces are launched back to back.
#include <cstdio>
#include <string_view>

#include "nccl/checker/rank.h"

int main(int argc, char** argv) try {
  using namespace weft::checker;
  if (argc != 7) return 2;
  const Setup setup{.nccl = argv[1],
                    .cudart = argv[2],
                    .per_host = std::stoi(argv[4]),
                    .max_bytes = std::stoul(argv[5])};
  const Job* finished = run_job(2 * setup.per_host, 60, [&](Job& job, int number) {
    Rank rank(setup, job, number);
    const Communicator comm = rank.connect();
    for (int i = std::stoi(argv[6]); i > 0; --i) {
      if (std::string_view(argv[3]) == "all-to-all") {
        rank.all_to_all(comm, rank.max_count);
      } else {
        rank.start_all_reduce(comm, rank.max_count);
      }
    }
    rank.nccl.check(rank.wait(comm), argv[3]);
    job.synchronize();
    rank.destroy(comm);
  });
  return finished ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "nccl_traffic: %s\n", error.what());
  return 1;
}
