// The structures that a GPU kernel reads and writes to make a put through the proxy of GIN
// (GPU-initiated networking) in NCCL 2.29.7. The CPU can access the stand-in runtime's GPU memory,
// so the checker makes the put in the kernel's place.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <thread>

namespace weft::checker::gin {

inline constexpr int kVersion = 2'29'07;

struct Requirements {
  static constexpr int kConnectAllRanks = 1;

  std::size_t size = sizeof(Requirements);
  unsigned magic = 0xCAFEBEEF, version = kVersion;
  std::array<std::byte, 44> unused{};
  int contexts = 1, signals = 1, counters = 0, connection_type = kConnectAllRanks;
  std::array<int, 3> unused_too{};
};
static_assert(sizeof(Requirements) == 88 && offsetof(Requirements, contexts) == 60);

// One command for NCCL's proxy thread. Each word has a flag in its lowest bit, and the proxy takes
// the command once all eight flags are set.
using Descriptor = std::array<std::uint64_t, 8>;

// The queues between the GPU and NCCL's proxy thread. `produced` and `consumed` have one element
// for each peer, and `queues` has `depth` elements for each peer.
struct ProxyContext {
  int ranks;
  std::uint32_t depth;
  Descriptor* queues;
  std::uint32_t* produced;
  std::uint32_t* consumed;
  std::uint64_t* counters;
  std::uint64_t* signals;
};

struct DeviceCommunicator {
  std::array<std::byte, 144> unused;
  std::array<ProxyContext*, 4> connections;
  std::uint32_t first_signal;
  std::array<std::byte, 44> unused_too;
};
static_assert(sizeof(DeviceCommunicator) == 224);

struct Window {
  std::array<std::byte, 32> unused;
  std::uint32_t first_page;  // The window's offset in the registered memory, in units of 4 KiB.
  std::array<std::uint64_t, 4> handles;  // The window's handle on each GIN connection.
};

struct Place {
  const Window& window;
  std::size_t offset;
};

// Queues a command for NCCL's proxy thread, as a GPU kernel would. The command puts `size` bytes
// into the peer's window through the communicator's first GIN connection, and then adds one to the
// peer's first signal.
inline void put_with_signal(const DeviceCommunicator& comm, int peer, Place from, Place to,
                            std::size_t size) {
  constexpr std::uint64_t kPut = 1, kIncrementSignal = 8;
  const auto offset_of = [](Place place) {
    return place.window.first_page * 4096UL + place.offset;
  };
  const Descriptor fields{size << 6 | kPut | kIncrementSignal,
                          offset_of(from),
                          from.window.handles[0],
                          offset_of(to),
                          to.window.handles[0],
                          std::uint64_t{comm.first_signal} << 23 | std::uint64_t{1} << 47};
  ProxyContext& proxy = *comm.connections[0];
  const std::uint32_t index = proxy.produced[peer]++;
  while (index - std::atomic_ref(proxy.consumed[peer]) >= proxy.depth) std::this_thread::yield();
  Descriptor& slot = proxy.queues[peer * proxy.depth + index % proxy.depth];
  for (std::size_t word = 0; word < slot.size(); ++word) {
    std::atomic_ref(slot[word]).store(fields[word] << 1 | 1);
  }
}

inline std::uint64_t signals_received(const DeviceCommunicator& comm) {
  return std::atomic_ref(comm.connections[0]->signals[comm.first_signal]);
}

}  // namespace weft::checker::gin
