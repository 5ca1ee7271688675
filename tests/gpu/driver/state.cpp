// Implements the stand-in driver's shared state, and the checks that every driver call makes.
#include "gpu/driver/state.h"

#include <sys/mman.h>

namespace weft::gpu {
namespace {

// The contents of the memory file that export_pages returns in place of a dma-buf.
struct Export {
  static constexpr std::uint64_t kMark = 0x6675'622d'616d'64;
  std::uint64_t mark = 0;
  Range pages;
};

}  // namespace

State& state() {
  // The state is never destroyed, because threads may call the driver after main returns.
  static auto* const only = new State;
  return *only;
}

std::vector<Context*>& context_stack() {
  thread_local std::vector<Context*> stack;
  return stack;
}

std::optional<int> State::owner_of(Range range) {
  if (const std::optional<int> gpu = runtime::owner_of(range.start)) return gpu;
  const std::scoped_lock lock(mutex);
  const Allocation* allocation = memory.find(range.start);
  if (!allocation || !pages_of(allocation->range).holds(range)) return std::nullopt;
  using enum Allocation::Kind;
  if (allocation->kind == reserved || allocation->kind == managed) return std::nullopt;
  return allocation->gpu;
}

std::optional<Range> State::mapping_of(std::uint64_t address) {
  if (const std::optional<Range> mapping = runtime::mapping_of(address)) return mapping;
  const Allocation* allocation = memory.find(address);
  if (!allocation) return std::nullopt;
  if (allocation->kind == Allocation::Kind::plain) return allocation->range;
  for (const Range& mapping : allocation->mappings) {
    if (mapping.holds({address, 1})) return mapping;
  }
  return std::nullopt;
}

int State::export_pages(Range pages) {
  const Export contents{Export::kMark, pages};
  const int descriptor = memfd_create("stand-in dma-buf", 0);
  return write(descriptor, &contents, sizeof contents) == sizeof contents ? descriptor : -1;
}

std::optional<Range> State::exported_as(int descriptor) {
  Export contents;
  if (pread(descriptor, &contents, sizeof contents, 0) != sizeof contents) return std::nullopt;
  if (contents.mark != Export::kMark) return std::nullopt;
  return contents.pages;
}

void State::flush(std::string_view nic, std::uint64_t backing) {
  const std::scoped_lock lock(mutex);
  const Allocation* allocation = memory.find(backing | kDeviceBit);
  if (!allocation) return;
  record("flush");
  memory.flush(nic, allocation->gpu);
}

int State::count(const std::string& event) {
  const std::scoped_lock lock(mutex);
  return counts[event];
}

void State::record(const std::string& event) {
  const std::scoped_lock lock(mutex);
  ++counts[event];
}

CallScope::CallScope(const char* call) : lock_(state().mutex), call_(call) {
  state().record(call);
  require(state().initialised_in == getpid(), "this process has not called cuInit");
}

int CallScope::current_gpu() const {
  require(!context_stack().empty(), "this thread has no context");
  require(context_stack().back()->is_active(), "this thread's context has been released");
  return context_stack().back()->gpu;
}

Context& CallScope::context_of(cuda::Device device) const {
  require(device >= 0 && device < gpu_count(), "no such device");
  return state().contexts.at(device);
}

bool CallScope::breaks_capture() const {
  if (state().capture == State::Capture::none) return false;
  state().capture = State::Capture::invalidated;
  return true;
}

}  // namespace weft::gpu
