// CUDA's memory calls. Every allocation is a mapping of its own, so a use after free faults.
#include <cuda_runtime.h>

#include <cstring>
#include <map>
#include <mutex>

#include "base/pages.h"

namespace {

enum class Place : int { unknown = 0, host = 1, device = 2 };

struct Allocation {
  weft::Pages pages;
  Place place;
};

std::mutex mutex;
// Never destroyed: NCCL's threads may outlive main.
auto& allocations() {
  static auto* const all = new std::map<const void*, Allocation, std::greater<>>;
  return *all;
}

cudaError_t allocate(void** memory, std::size_t size, Place place) try {
  weft::Pages pages(std::max<std::size_t>(size, 1));
  *memory = pages.bytes().data();
  const std::scoped_lock lock(mutex);
  allocations().emplace(*memory, Allocation{std::move(pages), place});
  return cudaSuccess;
} catch (const std::bad_alloc&) {
  return cudaErrorMemoryAllocation;
}

struct PointerAttributes {
  Place place;
  int device;
  const void* on_device;
  const void* on_host;
};

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** memory, std::size_t size) {
  return allocate(memory, size, Place::device);
}
cudaError_t cudaHostAlloc(void** memory, std::size_t size, unsigned /*flags*/) {
  return allocate(memory, size, Place::host);
}
cudaError_t cudaFree(void* memory) {
  const std::scoped_lock lock(mutex);
  return !memory || allocations().erase(memory) == 1 ? cudaSuccess : cudaErrorInvalidValue;
}
cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t size, cudaMemcpyKind /*kind*/) {
  std::memcpy(to, from, size);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(PointerAttributes* attributes, const std::byte* pointer) {
  const std::scoped_lock lock(mutex);
  const auto below = allocations().lower_bound(pointer);
  const bool ours = below != allocations().end() && pointer <= &below->second.pages.bytes().back();
  *attributes = {ours ? below->second.place : Place::unknown, 0, pointer, pointer};
  return cudaSuccess;
}

cudaError_t cudaHostRegister() { return cudaSuccess; }
cudaError_t cudaHostUnregister() { return cudaSuccess; }
cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned /*flags*/) {
  *on_device = on_host;
  return cudaSuccess;
}

}  // extern "C"
