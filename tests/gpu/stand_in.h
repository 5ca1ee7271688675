// The interface that the stand-in CUDA driver shares with the FI_HMEM layer in tests/gpu/layer, and
// with tests.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

namespace weft::gpu {

// Stand-in GPU memory is backed by host memory. A device address is the address of its backing
// memory with this bit set. The CPU therefore faults on a device address, and any process can find
// the backing address of another process's GPU memory by clearing the bit.
inline constexpr std::uint64_t kDeviceBit = std::uint64_t{1} << 55;

constexpr bool is_device(std::uint64_t address) { return (address & kDeviceBit) != 0; }
constexpr std::uint64_t backing_of(std::uint64_t address) { return address & ~kDeviceBit; }

inline std::uint64_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}
inline std::byte* pointer_to(std::uint64_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

struct Range {
  std::uint64_t start = 0, size = 0;

  constexpr std::uint64_t end() const { return start + size; }
  constexpr bool holds(Range part) const {
    return part.start >= start && part.start <= end() && part.size <= end() - part.start;
  }
  auto operator<=>(const Range&) const = default;
};

// Prints the call and the mistake, and aborts, unless `rule` holds. Misuse of the stand-in does not
// return an error code, because the plugin might then hide the mistake with a fallback, such as
// registering by peer memory in place of dma-buf.
inline void require(bool rule, const char* call, const char* mistake) {
  if (rule) return;
  std::fprintf(stderr, "stand-in GPU: %s: %s\n", call, mistake);
  std::abort();
}

// Whether STAND_IN_GPU_REFUSE lists the feature. The variable is read at each use, so a test can
// change it while running.
inline bool refuses(const std::string& feature) {
  const char* list = std::getenv("STAND_IN_GPU_REFUSE");
  return list && (',' + std::string(list) + ',').find(',' + feature + ',') != std::string::npos;
}

// How the GPUs order NICs' writes, as the option --ordering of tests/gpu/run names it.
inline std::string_view ordering() {
  const char* text = std::getenv("STAND_IN_GPU_ORDERING");
  return text ? text : "none";
}

inline int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text ? std::atoi(text) : otherwise;
}

class StandIn {
 public:
  // Returns the GPU that holds the whole range, or nothing if the range is not device memory.
  virtual std::optional<int> owner_of(Range memory) = 0;
  // Returns the memory behind a dma-buf descriptor, or nothing if this driver did not export it.
  virtual std::optional<Range> exported_as(int descriptor) = 0;

  // Reports that a NIC has read this address of backing memory. The read makes that NIC's earlier
  // writes visible to the GPU that owns the address.
  virtual void flush(std::string_view nic, std::uint64_t backing) = 0;

  // How many times an event has been recorded in this process. The events are the symbol of each
  // driver call, "new context", "flush", "deregistration", "dma-buf" for a registration of GPU
  // memory by dma-buf, and "plain" for one by address (peer memory).
  virtual int count(const std::string& event) = 0;
  virtual void record(const std::string& event) = 0;

 protected:
  ~StandIn() = default;
};

// Returns the stand-in driver's interface, or null if libcuda.so.1 is absent or is NVIDIA's.
inline StandIn* find_stand_in() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  void* find = driver ? dlsym(driver, "stand_in_gpu") : nullptr;
  return find ? reinterpret_cast<StandIn* (*)()>(find)() : nullptr;
}

}  // namespace weft::gpu
