// The state of the stand-in CUDA driver, and the rules that every call into the driver must obey.
#pragma once

#include <array>
#include <future>
#include <mutex>
#include <vector>

#include "gpu/calls.h"
#include "gpu/driver/memory.h"
#include "gpu/driver/runtime.h"

namespace weft::gpu {

enum Status : cuda::Status {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNoDevice = 100,
  kNotSupported = 801,
  kUnsafeInCapture = 900,
  kCaptureInvalidated = 901,
};

inline constexpr int kMostGpus = 8;

// The number of GPUs that the driver reports. It is two, unless the stand-in CUDA runtime is
// loaded. That runtime may emulate up to kMostGpus, and each of its GPUs must exist in the driver
// too.
inline int gpu_count() { return runtime::is_loaded() ? kMostGpus : 2; }

inline int driver_version() { return setting("STAND_IN_GPU_VERSION", 12080); }

// Whether the GPUs have both PCIe and a direct link to the CPU, as in GB200. Such a GPU reports
// that it orders all writes, but shows those of a NIC only after a read over PCIe.
inline bool has_two_paths() { return ordering() == "two-paths"; }

// The value of CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING.
inline cuda::Scope reported_ordering() {
  if (has_two_paths()) return cuda::Scope::all_devices;
  return ordering() == "owner" ? cuda::Scope::owner : cuda::Scope::none;
}

// A GPU's primary context.
struct Context {
  // The stand-in CUDA runtime keeps every primary context active.
  bool is_active() const { return references > 0 || runtime::is_loaded(); }

  int gpu;
  int references = 0;
};

struct State final : StandIn {
  std::optional<int> owner_of(Range range) override;
  std::optional<Range> exported_as(int descriptor) override;
  void flush(std::string_view nic, std::uint64_t backing) override;
  int count(const std::string& event) override;
  void record(const std::string& event) override;

  // Returns the range of the single allocation or cuMemMap that holds the address.
  std::optional<Range> mapping_of(std::uint64_t address);
  // Returns a descriptor that stands for a dma-buf of the pages, or -1 on failure.
  int export_pages(Range pages);

  std::recursive_mutex mutex;
  // The process that called cuInit, or zero. A forked child sees its parent's id here.
  pid_t initialised_in = 0;
  std::array<Context, kMostGpus> contexts{{{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}}};
  enum class Capture : std::uint8_t { none, valid, invalidated } capture = Capture::none;
  std::future<void> stream_work;  // What cuLaunchHostFunc has started, until cuCtxSynchronize.
  Memory memory;
  std::map<unsigned long, Range> pins;  // The ranges that GDRCopy has pinned, by handle.
  std::map<std::string, int> counts;
};

State& state();
// The calling thread's stack of contexts. The last is the current context.
std::vector<Context*>& context_stack();

// Lives for the duration of one driver call. It locks the state, counts the call, and checks that
// this process has called cuInit.
class CallScope {
 public:
  explicit CallScope(const char* call);

  void require(bool rule, const char* mistake) const { gpu::require(rule, call_, mistake); }
  int current_gpu() const;
  Context& context_of(cuda::Device device) const;
  // Invalidates any graph capture that is open on any thread, and returns whether there was one.
  // Every driver call that CUDA forbids during a capture calls this.
  bool breaks_capture() const;

 private:
  std::scoped_lock<std::recursive_mutex> lock_;
  const char* call_;
};

}  // namespace weft::gpu
