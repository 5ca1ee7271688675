// nccl_check, which runs real NCCL in forked ranks and checks the results on the CPU. The program
// knows nothing of Weft, so it works with any network plugin.

#include <fcntl.h>
#include <sched.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "common/format.h"
#include "common/unique_fd.h"
#include "nccl/checker/scenarios.h"

namespace weft::checker {
namespace {

constexpr int kNoGpu = 77;

int probe(const Setup& setup) {
  const Cuda cuda(setup.cudart);
  int gpus = 0;
  if (const cudaError_t result = cuda.cudaGetDeviceCount(&gpus); result != cudaSuccess) {
    std::cout << formatted("{}\n", cuda.cudaGetErrorString(result));
    return kNoGpu;
  }
  const int version = Nccl(setup.nccl).version();
  std::cout << formatted("{} {}.{}.{}\n", gpus, version / 10000, version / 100 % 100,
                         version % 100);
  return EXIT_SUCCESS;
}

// Gives this process the network namespace and the name of a host.
void move_to_host(const std::string& namespaces, int host) {
  const std::string name = formatted("node{}", host);
  const UniqueFd network(open(formatted("{}/{}", namespaces, name).c_str(), O_RDONLY | O_CLOEXEC));
  if (setns(network.number(), CLONE_NEWNET) != 0 || unshare(CLONE_NEWUTS) != 0 ||
      sethostname(name.data(), name.size()) != 0)
    throw std::system_error(errno, std::generic_category(), "moving to " + name);
}

int run(int argc, char** argv) {
  std::string scenario;
  Setup setup;
  std::string odd_variable, namespaces;
  int ranks = 2;
  unsigned seconds = 120;
  CLI::App app("Checks NCCL's results. `probe` prints the number of GPUs and NCCL's version.");
  app.add_option("scenario", scenario)
      ->required()
      ->check(CLI::IsMember({"probe"}) | CLI::IsMember(scenarios()));
  app.add_option("--ranks", ranks)->check(CLI::Range(2, kMaxRanks));
  app.add_option("--per-host", setup.per_host, "Ranks, each with a GPU")->check(CLI::Range(1, 8));
  app.add_option("--registering", setup.registering, "How many ranks register their buffers");
  app.add_option("--max-bytes", setup.max_bytes)->check(CLI::Range(4096, 1 << 30));
  app.add_option("--timeout", seconds, "In seconds; for `soak`, of each cycle")
      ->check(CLI::Range(1, 3600));
  app.add_option("--interruption", setup.interruption, "The command that `interrupted` runs");
  app.add_option("--stop-file", setup.stop_file, "`soak` goes on until this file exists");
  app.add_option("--culprit", setup.culprit, "The rank of `steady` that misbehaves, or may die");
  app.add_option("--fault", setup.fault)
      ->check(CLI::IsMember({"none", "skip", "mismatch", "straggle"}));
  app.add_option("--fault-file", setup.fault_file, "The culprit misbehaves once this file exists");
  app.add_option("--namespaces", namespaces,
                 "A folder with the network namespaces node0, node1...");
  app.add_option("--last-rank-has", odd_variable, "NAME=VALUE, to set in the last rank only");
  app.add_option("--nccl", setup.nccl, "The NCCL library");
  app.add_option("--cudart", setup.cudart, "The CUDA runtime library");
  CLI11_PARSE(app, argc, argv);
  if (scenario == "probe") return probe(setup);

  const Job* finished = run_job(ranks, seconds, [&](Job& job, int number) {
    if (number == ranks - 1 && !odd_variable.empty()) putenv(odd_variable.data());
    if (!namespaces.empty()) move_to_host(namespaces, number / setup.per_host);
    Rank rank(setup, job, number);
    scenarios().at(scenario)(rank);
  });
  if (!finished) return EXIT_FAILURE;
  std::cout << formatted("checked {} bytes of collectives and {} of sends\n",
                         finished->collective_bytes.load(), finished->point_to_point_bytes.load());
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace weft::checker

int main(int argc, char** argv) {
  try {
    return weft::checker::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return EXIT_FAILURE;
  }
}
