// The checker's scenarios for puts with signals between all ranks: one through GIN, and one through
// NCCL's host API.
#include <chrono>

#include "common/format.h"
#include "nccl/checker/gin_proxy.h"
#include "nccl/checker/scenarios.h"

namespace weft::checker {
namespace {

constexpr int kRounds = 4;

// Registers a rank's input and output buffers as NCCL windows. Each buffer has one block for every
// other rank.
class Windows {
 public:
  Windows(Rank& rank, const Communicator& comm) : rank_(rank), comm_(comm) {
    constexpr int kSymmetric = 1;
    rank.allocate_through_nccl();
    for (const auto& [buffer, window] : {std::pair{rank.input, &input}, {rank.output, &output}}) {
      rank.nccl.check(rank.nccl.ncclCommWindowRegister(comm.handle, buffer, rank.buffer_size(),
                                                       window, kSymmetric),
                      "ncclCommWindowRegister");
      if (!*window) throw std::runtime_error("NCCL gave no window, so it has no GIN or RMA");
    }
  }

  // Puts block k of the input to the rank k + 1 places ahead, and checks what arrives, in rounds of
  // growing size. `put(rank, offset, size)` must start one put with a signal, at the same byte
  // offset in both windows. `wait_for_signals(round)` must wait for every other rank's signal of
  // that round, or queue such a wait on the rank's stream. Rounds count from 1.
  void exchange(auto put, auto wait_for_signals) {
    const int others = comm_.size() - 1;
    const auto ahead = [&](std::size_t k) {
      return static_cast<int>((comm_.rank + k + 1) % comm_.size());
    };
    for (int round = 1; round <= kRounds; ++round) {
      const std::size_t share =
          std::max<std::size_t>(rank_.max_count / others >> 6 * (kRounds - round), 1);
      rank_.prepare(share * others, share * others);
      rank_.job.synchronize();
      for (int k = 0; k < others; ++k)
        put(ahead(k), k * share * sizeof(Value), share * sizeof(Value));
      wait_for_signals(round);
      rank_.verify(comm_, "put", share * others,
                   [&](std::size_t i) { return rank_.value(ahead(others - 1 - i / share), i); });
      rank_.job.synchronize();
    }
  }

  void close() const {
    for (ncclWindow_t window : {input, output}) {
      rank_.nccl.check(rank_.nccl.ncclCommWindowDeregister(comm_.handle, window),
                       "ncclCommWindowDeregister");
    }
  }

  ncclWindow_t input = nullptr, output = nullptr;

 private:
  Rank& rank_;
  const Communicator& comm_;
};

}  // namespace

void put_by_gin(Rank& rank) {
  if (rank.nccl.version() != gin::kVersion) throw std::runtime_error("gin takes NCCL 2.29.7");
  const Communicator comm = rank.connect();
  Windows windows(rank, comm);
  const gin::Requirements requirements;
  gin::DeviceCommunicator device{};
  rank.nccl.check(rank.nccl.ncclDevCommCreate(comm.handle, &requirements, &device),
                  "ncclDevCommCreate");
  const auto& from = *reinterpret_cast<const gin::Window*>(windows.input);
  const auto& to = *reinterpret_cast<const gin::Window*>(windows.output);
  windows.exchange(
      [&](int peer, std::size_t offset, std::size_t size) {
        gin::put_with_signal(device, peer, {from, offset}, {to, offset}, size);
      },
      [&](int round) {
        const std::uint64_t due = round * (comm.members.size() - 1);
        while (gin::signals_received(device) < due) {
          rank.nccl.check(rank.wait(comm), "a wait for signals");
          std::this_thread::sleep_for(std::chrono::microseconds(100));
        }
        if (const std::uint64_t signals = gin::signals_received(device); signals != due) {
          throw std::runtime_error(formatted("{} signals came, and not {}", signals, due));
        }
      });
  rank.nccl.check(rank.nccl.ncclDevCommDestroy(comm.handle, &device), "ncclDevCommDestroy");
  windows.close();
  rank.all_reduce(comm, rank.max_count);
  rank.destroy(comm);
}

void put_from_host(Rank& rank) {
  const Communicator comm = rank.connect();
  Windows windows(rank, comm);
  std::vector<ncclWaitSignalDesc_t> signals;
  for (const int peer : comm.members) {
    if (peer != rank.number) signals.push_back({.signals = 1, .peer = peer});
  }
  windows.exchange(
      [&](int peer, std::size_t offset, std::size_t size) {
        const std::size_t first = offset / sizeof(Value);
        rank.nccl.check(
            rank.nccl.ncclPutSignal(rank.input + first, size / sizeof(Value), ncclUint32, peer,
                                    windows.output, offset, 0, 0, 0U, comm.handle, rank.stream),
            "ncclPutSignal");
      },
      [&](int /*round*/) {
        rank.nccl.check(
            rank.nccl.ncclWaitSignal(comm.size() - 1, signals.data(), comm.handle, rank.stream),
            "ncclWaitSignal");
      });
  windows.close();
  rank.all_reduce(comm, rank.max_count);
  rank.destroy(comm);
}

}  // namespace weft::checker
