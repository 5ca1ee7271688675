// Queries the stand-in CUDA runtime through dlsym, if the process has loaded that runtime.
#include "gpu/driver/runtime.h"

#include "gpu/cuda_driver.h"

namespace weft::gpu::runtime {
namespace {

void* library() {
  static void* const loaded = dlopen("libcudart.so.11.0", RTLD_NOW | RTLD_NOLOAD);
  return loaded;
}

// Calls a function of the stand-in runtime. Returns false if the runtime is not loaded or the call
// fails.
template <class... Arguments>
bool call(const char* symbol, Arguments... arguments) {
  if (!library()) return false;
  void* function = dlsym(library(), symbol);
  require(function != nullptr, symbol, "the stand-in runtime lacks this call");
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
}

}  // namespace

bool is_loaded() { return library() != nullptr; }

std::optional<int> owner_of(std::uint64_t address) {
  using gpu::cuda::MemoryType;
  struct {
    MemoryType type;
    int gpu;
    void *on_device, *on_host;
  } attributes{};
  call("cudaPointerGetAttributes", &attributes, pointer_to(address));
  if (attributes.type != MemoryType::device) return std::nullopt;
  return attributes.gpu;
}

std::optional<Range> mapping_of(std::uint64_t address) {
  void* start = nullptr;
  std::size_t size = 0;
  if (!owner_of(address) || !call("weft_stand_in_mapping_of", pointer_to(address), &start, &size))
    return std::nullopt;
  return Range{address_of(start), size};
}

}  // namespace weft::gpu::runtime
