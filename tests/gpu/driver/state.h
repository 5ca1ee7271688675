// What the stand-in driver knows, and the rules that every call into it must keep.
#pragma once

#include <array>
#include <mutex>
#include <vector>

#include "gpu/calls.h"
#include "gpu/driver/memory.h"
#include "gpu/driver/runtime.h"

namespace weft::gpu {

namespace cuda = gpu::cuda;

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

// The stand-in runtime may play a whole host, and each of its GPUs must exist in the driver too.
inline int gpu_count() { return runtime::is_loaded() ? kMostGpus : 2; }

inline int driver_version() { return setting("STAND_IN_GPU_VERSION", 12080); }

// A primary context.
struct Context {
  int gpu;
  int references = 0;
};

struct State final : StandIn {
  std::optional<int> owner_of(Range range) override;
  std::optional<Range> exported_as(int descriptor) override;
  void flush(std::string_view nic, std::uint64_t window) override;
  int count(const std::string& event) override;
  void record(const std::string& event) override;

  // The memory of the one allocation or cuMemMap that holds this address.
  std::optional<Range> mapping_of(std::uint64_t address);
  int export_pages(Range pages);

  std::recursive_mutex mutex;
  pid_t initialised_in = 0;
  std::array<Context, kMostGpus> contexts{{{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}}};
  enum class Capture : std::uint8_t { none, valid, invalidated } capture = Capture::none;
  Memory memory;
  std::map<unsigned long, Range> pins;  // GDRCopy's.
  std::map<std::string, int> counts;
};

State& state();
// This thread's; the last is current.
std::vector<Context*>& context_stack();

// Lasts for one call: locks, counts, and checks that the driver was initialised.
class Entry {
 public:
  explicit Entry(const char* call);

  void require(bool rule, const char* mistake) const { gpu::require(rule, call_, mistake); }
  int current_gpu() const;
  Context& context_of(cuda::Device device) const;
  // For a call that is unsafe in any thread while one captures a graph.
  bool breaks_capture() const;

 private:
  std::scoped_lock<std::recursive_mutex> lock_;
  const char* call_;
};

}  // namespace weft::gpu
