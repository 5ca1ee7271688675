// Runs each NCCL operation for one rank of the checker, and verifies every value of the result.
#include "nccl/checker/rank.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <thread>

#include "common/format.h"

namespace weft::checker {
namespace {

constexpr Value kUnwritten = 0xA5A5A5A5;
constexpr std::size_t kGuard = 64;

std::size_t share_of(std::size_t count, int parts) { return (count + parts - 1) / parts; }

}  // namespace

Rank::Rank(const Setup& its_setup, Job& shared, int rank)
    : setup(its_setup),
      number(rank),
      max_count(setup.max_bytes / sizeof(Value)),
      job(shared),
      cuda(setup.cudart),
      nccl(setup.nccl) {
  // NCCL treats ranks with different values of NCCL_HOSTID as being on different hosts. Such ranks
  // may share a GPU, and can reach each other only over the network.
  setenv("NCCL_HOSTID", formatted("weft-check-{}", host_of(rank)).c_str(), 1);
  constexpr unsigned kNonBlocking = 1;
  int gpus = 0;
  cuda.check(cuda.cudaGetDeviceCount(&gpus), "cudaGetDeviceCount");
  cuda.check(cuda.cudaSetDevice(rank % gpus), "cudaSetDevice");
  cuda.check(cuda.cudaStreamCreateWithFlags(&stream, kNonBlocking), "cudaStreamCreateWithFlags");
  if (number < setup.registering) {
    allocate_through_nccl();
    return;
  }
  for (Value** buffer : {&input, &output}) {
    cuda.check(cuda.cudaMalloc(reinterpret_cast<void**>(buffer), buffer_size()), "cudaMalloc");
  }
}

std::size_t Rank::buffer_size() const { return (max_count + kMaxRanks + kGuard) * sizeof(Value); }

void Rank::allocate_through_nccl() {
  for (Value** buffer : {&input, &output}) {
    nccl.check(nccl.ncclMemAlloc(reinterpret_cast<void**>(buffer), buffer_size()), "ncclMemAlloc");
  }
}

Communicator Rank::connect() {
  if (number == 0) nccl.check(nccl.ncclGetUniqueId(&job.id), "ncclGetUniqueId");
  job.synchronize();
  const ncclUniqueId id = job.id;
  job.synchronize();
  ncclComm_t handle = nullptr;
  nccl.check(nccl.ncclCommInitRank(&handle, job.ranks, id, number), "ncclCommInitRank");
  std::vector<int> everyone(job.ranks);
  std::iota(everyone.begin(), everyone.end(), 0);
  return adopt(handle, everyone);
}

Communicator Rank::adopt(ncclComm_t handle, const std::vector<int>& members) const {
  Communicator comm{handle, members,
                    static_cast<int>(std::ranges::find(members, number) - members.begin())};
  if (number >= setup.registering) return comm;
  for (Value* buffer : {input, output}) {
    void** registration = &comm.registrations.emplace_back();
    nccl.check(nccl.ncclCommRegister(handle, buffer, buffer_size(), registration),
               "ncclCommRegister");
  }
  return comm;
}

void Rank::destroy(const Communicator& comm) const {
  for (void* registration : comm.registrations) {
    nccl.check(nccl.ncclCommDeregister(comm.handle, registration), "ncclCommDeregister");
  }
  nccl.check(nccl.ncclCommDestroy(comm.handle), "ncclCommDestroy");
}

Value Rank::value(int rank, std::size_t index) const {
  return (static_cast<Value>(index) + 0x10001 * round_) * (2654435761U + 2 * rank) + rank;
}

Value Rank::sum(const Communicator& comm, std::size_t index) const {
  Value total = 0;
  for (const int member : comm.members) total += value(member, index);
  return total;
}

// Copies `count` values and waits for the copy. It uses the rank's own stream, because that stream
// is non-blocking, and so a copy on the default stream would not be ordered with NCCL's operations.
void Rank::copy(void* to, const void* from, std::size_t count, cudaMemcpyKind kind) const {
  cuda.check(cuda.cudaMemcpyAsync(to, from, count * sizeof(Value), kind, stream),
             "cudaMemcpyAsync");
  cuda.check(cuda.cudaStreamSynchronize(stream), "cudaStreamSynchronize");
}

void Rank::prepare(std::size_t inputs, std::size_t outputs) {
  ++round_;
  std::vector<Value> values(inputs);
  for (std::size_t i = 0; i < inputs; ++i) values[i] = value(number, i);
  copy(input, values.data(), inputs, cudaMemcpyHostToDevice);
  values.assign(outputs + kGuard, kUnwritten);
  copy(output, values.data(), values.size(), cudaMemcpyHostToDevice);
}

ncclResult_t Rank::wait(const Communicator& comm) const {
  for (;;) {
    const cudaError_t state = cuda.cudaStreamQuery(stream);
    ncclResult_t error = ncclSuccess;
    nccl.check(nccl.ncclCommGetAsyncError(comm.handle, &error), "ncclCommGetAsyncError");
    if (error != ncclSuccess || state == cudaSuccess) return error;
    if (state != cudaErrorNotReady) cuda.check(state, "cudaStreamQuery");
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
}

void Rank::verify(const Communicator& comm, const char* operation, std::size_t outputs,
                  const std::function<Value(std::size_t)>& expected) const {
  nccl.check(wait(comm), operation);
  std::vector<Value> values(outputs + kGuard);
  copy(values.data(), output, values.size(), cudaMemcpyDeviceToHost);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Value right = i < outputs ? expected(i) : kUnwritten;
    if (values[i] == right) continue;
    throw std::runtime_error(formatted("wrong value in {}: element {} of {} is {:#x}, not {:#x}",
                                       operation, i, outputs, values[i], right));
  }
}

// Adds one collective's traffic to Job::collective_bytes, the lower bound on the bytes that crossed
// the network. The caller states that, whatever algorithm NCCL chooses, `share` values must cross
// the network `trips` times for each of the communicator's hosts but one.
void Rank::count_collective(const Communicator& comm, std::size_t share, int trips) const {
  std::vector<int> hosts;
  hosts.reserve(comm.members.size());
  for (const int member : comm.members) hosts.push_back(host_of(member));
  hosts.erase(std::unique(hosts.begin(), hosts.end()), hosts.end());
  job.collective_bytes += trips * (hosts.size() - 1) * share * sizeof(Value);
}

void Rank::start_all_reduce(const Communicator& comm, std::size_t count) {
  nccl.check(nccl.ncclAllReduce(input, output, count, ncclUint32, ncclSum, comm.handle, stream),
             "ncclAllReduce");
}

void Rank::all_reduce(const Communicator& comm, std::size_t count,
                      const std::function<void()>& meanwhile) {
  prepare(count, count);
  start_all_reduce(comm, count);
  if (meanwhile) meanwhile();
  verify(comm, "all-reduce", count, [&](std::size_t i) { return sum(comm, i); });
  if (comm.rank == 0) count_collective(comm, count, 2);
}

void Rank::all_gather(const Communicator& comm, std::size_t count) {
  const std::size_t share = share_of(count, comm.size());
  prepare(share, share * comm.size());
  nccl.check(nccl.ncclAllGather(input, output, share, ncclUint32, comm.handle, stream),
             "ncclAllGather");
  verify(comm, "all-gather", share * comm.size(),
         [&](std::size_t i) { return value(comm.members[i / share], i % share); });
  count_collective(comm, share, 1);
}

void Rank::reduce_scatter(const Communicator& comm, std::size_t count) {
  const std::size_t share = share_of(count, comm.size());
  prepare(share * comm.size(), share);
  nccl.check(nccl.ncclReduceScatter(input, output, share, ncclUint32, ncclSum, comm.handle, stream),
             "ncclReduceScatter");
  verify(comm, "reduce-scatter", share,
         [&](std::size_t i) { return sum(comm, comm.rank * share + i); });
  count_collective(comm, share, 1);
}

void Rank::broadcast_and_reduce(const Communicator& comm, std::size_t count) {
  const int root = comm.size() - 1;
  prepare(count, count);
  nccl.check(nccl.ncclBroadcast(input, output, count, ncclUint32, root, comm.handle, stream),
             "ncclBroadcast");
  verify(comm, "broadcast", count, [&](std::size_t i) { return value(comm.members[root], i); });

  const std::size_t results = comm.rank == root ? count : 0;
  prepare(count, results);
  nccl.check(nccl.ncclReduce(input, output, count, ncclUint32, ncclSum, root, comm.handle, stream),
             "ncclReduce");
  verify(comm, "reduce", results, [&](std::size_t i) { return sum(comm, i); });
  if (comm.rank == 0) count_collective(comm, count, 2);
}

void Rank::all_to_all(const Communicator& comm, std::size_t count, bool uneven) {
  const int others = comm.size() - 1;
  const std::size_t share = share_of(count, others);
  // Share k is sent to the rank k + 1 places ahead, and received from the rank k + 1 places behind.
  const auto ahead = [&](std::size_t k) {
    return static_cast<int>((comm.rank + k + 1) % comm.size());
  };
  const auto behind = [&](std::size_t k) { return ahead(others - 1 - k); };
  const auto length = [&](std::size_t k) { return uneven && k % 2 == 1 ? 1 : share; };
  prepare(share * others, share * others);
  nccl.check(nccl.ncclGroupStart(), "ncclGroupStart");
  for (int k = 0; k < others; ++k) {
    nccl.check(
        nccl.ncclSend(input + k * share, length(k), ncclUint32, ahead(k), comm.handle, stream),
        "ncclSend");
    nccl.check(
        nccl.ncclRecv(output + k * share, length(k), ncclUint32, behind(k), comm.handle, stream),
        "ncclRecv");
    if (host_of(comm.members[ahead(k)]) != host_of(number)) {
      job.point_to_point_bytes += length(k) * sizeof(Value);
    }
  }
  nccl.check(nccl.ncclGroupEnd(), "ncclGroupEnd");
  verify(comm, "send/receive", share * others, [&](std::size_t i) {
    const std::size_t k = i / share;
    return i % share < length(k) ? value(comm.members[behind(k)], i) : kUnwritten;
  });
}

}  // namespace weft::checker
