// One rank of the checker: its GPU buffers, and NCCL's operations with every value checked on the
// CPU.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "nccl/checker/api.h"
#include "nccl/checker/job.h"

namespace weft::checker {

// The values are integers, so that sums are exact and rounding cannot hide a flipped bit.
using Value = std::uint32_t;

struct Setup {
  std::string nccl = "libnccl.so.2";
  std::string cudart = "libcudart.so";
  int per_host = 1;
  int registering = 0;  // Ranks numbered below this register their buffers with each communicator.
  std::size_t max_bytes = 20'000'000;
  // The shell command that the `interrupted` scenario runs during an all-reduce.
  std::string interruption = "true";
  // The `soak` scenario ends once this file exists. By default it therefore runs one cycle.
  std::string stop_file = "/";
  // In the `steady` scenario, the rank `culprit` commits `fault` once `fault_file` exists.
  int culprit = -1;
  std::string fault, fault_file;
};

struct Communicator {
  int size() const { return static_cast<int>(members.size()); }

  ncclComm_t handle;
  // For each rank of the communicator, that rank's number in the whole job.
  std::vector<int> members;
  int rank;  // This process's rank in the communicator, which is its index in `members`.
  std::vector<void*> registrations;
};

class Rank {
 public:
  Rank(const Setup& its_setup, Job& shared, int rank);

  Communicator connect();  // Makes a communicator of every rank. All ranks must call this together.
  Communicator adopt(ncclComm_t handle, const std::vector<int>& members) const;
  void destroy(const Communicator& comm) const;

  // Each of these methods runs an operation and verifies the result. `count` is the number of
  // values in the whole array. If the operation divides the array among the ranks, each share is
  // rounded up.
  void all_reduce(const Communicator& comm, std::size_t count,
                  const std::function<void()>& meanwhile = {});
  void all_gather(const Communicator& comm, std::size_t count);
  void reduce_scatter(const Communicator& comm, std::size_t count);
  void broadcast_and_reduce(const Communicator& comm, std::size_t count);
  // Sends to and receives from every other rank, in one group. If `uneven` is set, every second
  // message has only the first value of its share.
  void all_to_all(const Communicator& comm, std::size_t count, bool uneven = false);

  // Starts an all-reduce, without preparing its input or verifying its result.
  void start_all_reduce(const Communicator& comm, std::size_t count);
  // Waits until the rank's stream is idle, or the communicator has an asynchronous error. Returns
  // that error, or ncclSuccess.
  ncclResult_t wait(const Communicator& comm) const;

  // Writes new values to the first `inputs` elements of the input. Fills the first `outputs`
  // elements of the output, and some guard elements after them, with a marker by which `verify`
  // detects a missing or stray write.
  void prepare(std::size_t inputs, std::size_t outputs);
  // The value that the last `prepare` put at `index` in the input of the job's rank `rank`.
  Value value(int rank, std::size_t index) const;
  // Waits for the operation, and then throws unless the output is as expected and nothing past the
  // output has changed.
  void verify(const Communicator& comm, const char* operation, std::size_t outputs,
              const std::function<Value(std::size_t)>& expected) const;
  // Replaces both buffers by memory that NCCL can register.
  void allocate_through_nccl();
  std::size_t buffer_size() const;

  const Setup setup;
  const int number;
  const std::size_t max_count;
  Job& job;
  const Cuda cuda;
  const Nccl nccl;
  cudaStream_t stream = nullptr;
  Value* input = nullptr;
  Value* output = nullptr;

 private:
  int host_of(int rank) const { return rank / setup.per_host; }
  void count_collective(const Communicator& comm, std::size_t share, int trips) const;
  Value sum(const Communicator& comm, std::size_t index) const;
  void copy(void* to, const void* from, std::size_t count, cudaMemcpyKind kind) const;

  // Counts the calls of `prepare`. Every value depends on the count, so that no operation can pass
  // its check with an earlier operation's data.
  Value round_ = 0;
};

}  // namespace weft::checker
