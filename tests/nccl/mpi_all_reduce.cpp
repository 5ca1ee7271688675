// An MPI program that takes the place of nccl-tests' all_reduce_perf, which the project does not
// build. Like all_reduce_perf, it starts its ranks through MPI, and ends its report with an "Out of
// bounds values" line. It fills and checks its buffers by launching kernels with the names of
// nccl-tests' own, which the stand-in CUDA runtime emulates. With the argument "float" it sums
// floats, and otherwise integers.
#include <mpi.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "nccl/api/nccl.h"

struct Dimensions {
  unsigned x, y, z;
};

extern "C" {
// NOLINTNEXTLINE(bugprone-reserved-identifier)
void __cudaRegisterFunction(void* binary, const void* kernel, const char* mangled_name);
cudaError_t cudaLaunchKernel(const void* kernel, Dimensions grid, Dimensions block,
                             void** arguments, std::size_t shared_memory, cudaStream_t stream);
}

namespace {

void require(bool success) {
  if (!success) MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

// Runs a kernel on the default stream, and waits for it.
void launch(const std::string& mangled_name, auto... arguments) {
  void* addresses[] = {&arguments...};
  __cudaRegisterFunction(nullptr, &mangled_name, mangled_name.c_str());
  require(cudaLaunchKernel(&mangled_name, {}, {}, addresses, 0, nullptr) == cudaSuccess &&
          cudaStreamSynchronize(nullptr) == cudaSuccess);
}

// Returns this rank's index among the ranks that have the same host name.
int local_rank(int rank, int ranks) {
  constexpr int kSize = MPI_MAX_PROCESSOR_NAME;
  std::string own(kSize, '\0'), all(ranks * own.size(), '\0');
  gethostname(own.data(), kSize);
  MPI_Allgather(own.data(), kSize, MPI_CHAR, all.data(), kSize, MPI_CHAR, MPI_COMM_WORLD);
  int before = 0;
  for (int other = 0; other < rank; ++other) before += all.substr(other * own.size(), kSize) == own;
  return before;
}

}  // namespace

int main(int argc, char** argv) {
  int rank = 0, ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int local = local_rank(rank, ranks);
  const char* device = std::getenv("NCCL_TESTS_DEVICE");
  require(cudaSetDevice(device ? std::atoi(device) : local) == cudaSuccess);
  ncclUniqueId id;
  if (rank == 0) require(ncclGetUniqueId(&id) == ncclSuccess);
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  ncclComm_t comm = nullptr;
  require(ncclCommInitRank(&comm, ranks, id, rank) == ncclSuccess);

  constexpr std::int64_t kCount = 4 << 20, kFirstIndex = 0, kSeed = 7;
  void *values = nullptr, *expected = nullptr;
  require(cudaMalloc(&values, 4 * kCount) == cudaSuccess &&
          cudaMalloc(&expected, 4 * kCount) == cudaSuccess);
  const bool floats = argc > 1 && std::string(argv[1]) == "float";
  const std::string sum_of_type = floats ? "If9ReduceSumEvv" : "Ij9ReduceSumEvv";
  launch("_Z13prepareInput2" + sum_of_type, values, kCount, 0, ranks, rank, kSeed, kFirstIndex);
  launch("_Z16prepareExpected2" + sum_of_type, expected, kCount, 0, ranks, kSeed, kFirstIndex);
  require(ncclAllReduce(values, values, kCount, floats ? ncclFloat32 : ncclUint32, ncclSum, comm,
                        nullptr) == ncclSuccess);
  std::int64_t wrong = 0;
  launch("_Z14verifyPreparedIjEvv", values, expected, kCount, 0U, &wrong);

  // The MPI all-reduce also acts as a barrier before ncclCommDestroy, in which NCCL 2.14 would drop
  // any sends that it has yet to post.
  MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
  require(ncclCommDestroy(comm) == ncclSuccess);
  if (rank == 0) std::printf("# Out of bounds values : %ld %s\n", wrong, wrong ? "FAILED" : "OK");
  MPI_Finalize();
  return wrong != 0;
}
