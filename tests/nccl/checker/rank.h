// One rank's GPU, and NCCL's operations with every value checked on the CPU.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "nccl/checker/api.h"
#include "nccl/checker/team.h"

namespace weft::checker {

// Integers, so that sums are exact and no flipped bit is rounded away.
using Value = std::uint32_t;

struct Setup {
  std::string nccl = "libnccl.so.2";
  std::string cudart = "libcudart.so";
  int per_host = 1;
  int registering = 0;  // Ranks below this number register their buffers with each communicator.
  std::size_t max_bytes = 20'000'000;
  std::string interruption = "true";  // A shell command.
};

struct Communicator {
  int size() const { return static_cast<int>(members.size()); }

  ncclComm_t handle;
  std::vector<int> members;  // The team's number for each of the communicator's ranks.
  int rank;                  // Our own place among the members.
  std::vector<void*> registrations;
};

class Rank {
 public:
  Rank(const Setup& its_setup, Team& shared, int rank);

  Communicator connect();  // All ranks call it together.
  Communicator adopt(ncclComm_t handle, const std::vector<int>& members) const;
  void destroy(const Communicator& comm) const;

  // `count` is of the whole array. Where it is shared among the ranks, it is rounded up.
  void all_reduce(const Communicator& comm, std::size_t count,
                  const std::function<void()>& meanwhile = {});
  void all_gather(const Communicator& comm, std::size_t count);
  void reduce_scatter(const Communicator& comm, std::size_t count);
  void broadcast_and_reduce(const Communicator& comm, std::size_t count);
  // Sends to and receives from every other rank, in one group.
  void all_to_all(const Communicator& comm, std::size_t count);

  void start_all_reduce(const Communicator& comm, std::size_t count);  // Unchecked.
  // Waits until the stream is idle, or NCCL has an error.
  ncclResult_t wait(const Communicator& comm) const;

  // Gives the input fresh values, and marks the output as unwritten.
  void prepare(std::size_t inputs, std::size_t outputs);
  // What `prepare` has put in the input of the rank that has this number in the team.
  Value value(int rank, std::size_t index) const;
  // Waits, and then throws unless the output is as expected and nothing past it has changed.
  void verify(const Communicator& comm, const char* operation, std::size_t outputs,
              const std::function<Value(std::size_t)>& expected) const;
  // Replaces both buffers by memory that NCCL can register.
  void allocate_through_nccl();
  std::size_t buffer_size() const;

  const Setup setup;
  const int number;
  const std::size_t max_count;
  Team& team;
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

  Value round_ = 0;  // So that no operation can pass on an earlier one's data.
};

}  // namespace weft::checker
