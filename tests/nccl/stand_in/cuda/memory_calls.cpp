// The stand-in CUDA runtime's calls that allocate, describe and copy memory.
#include <cstring>
#include <string>

#include "common/pages.h"
#include "nccl/stand_in/cuda/calls.h"
#include "nccl/stand_in/cuda/gpus.h"
#include "nccl/stand_in/cuda/mappings.h"
#include "nccl/stand_in/cuda/stream.h"

namespace weft::stand_in {
namespace {

// The size of a GPU page. GDRCopy pins whole pages, so every allocation is aligned to this size and
// rounded up to a multiple of it.
constexpr std::size_t kGpuPage = 64 << 10;

int allocate(void** memory, std::size_t size, Place place) try {
  size = (size / kGpuPage + 1) * kGpuPage;
  std::size_t room = size + kGpuPage;
  auto pages = std::make_shared<Pages>(room);
  *memory = pages->bytes().data();
  std::align(kGpuPage, size, *memory, room);
  add_mapping({static_cast<std::byte*>(*memory), size, place, current_gpu(), false, pages});
  return kSuccess;
} catch (const std::bad_alloc&) {
  return kOutOfMemory;
}

struct PointerAttributes {
  Place place;
  int gpu;
  const void* on_device;
  const void* on_host;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cudaMalloc(void** memory, std::size_t size) { return allocate(memory, size, Place::device); }
int cudaHostAlloc(void** memory, std::size_t size) { return allocate(memory, size, Place::host); }
int cudaFree(void* memory) { return !memory || remove_mapping(memory) ? kSuccess : kInvalidValue; }
int cudaFreeHost(void* memory) { return cudaFree(memory); }
int cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = *total = kGpuMemory;
  return kSuccess;
}

// The stand-in's memory pools keep no memory: an allocation from a pool is a plain cudaMalloc.
int cudaMemPoolCreate(const void** pool) { return answer(pool, &kGpuPage); }
int cudaMemPoolSetAttribute() { return kSuccess; }
int cudaMemPoolDestroy() { return kSuccess; }
int cudaMallocFromPoolAsync(void** memory, std::size_t size) { return cudaMalloc(memory, size); }
int cudaFreeAsync(void* memory, Stream* stream) {
  return enqueue(stream, [=] { cudaFree(memory); });
}

int cudaHostRegister() { return kSuccess; }
int cudaHostUnregister() { return kSuccess; }
int cudaHostGetDevicePointer(void** on_device, void* on_host) { return answer(on_device, on_host); }

// CUDA's legacy IPC is not emulated, because by default NCCL shares memory between processes
// through the cuMem calls.
int cudaIpcGetMemHandle() { return kNotSupported; }
int cudaIpcOpenMemHandle() { return kNotSupported; }
int cudaIpcCloseMemHandle() { return kNotSupported; }

int cudaPointerGetAttributes(PointerAttributes* attributes, const void* pointer) {
  const Mapping mapping = find_mapping(pointer).value_or(Mapping{});
  return answer(attributes, {mapping.place, mapping.gpu, pointer, pointer});
}

// Gives the bounds of the allocation that holds a pointer. The stand-in driver of tests/gpu calls
// this to learn what GDRCopy may pin in one piece.
int weft_stand_in_mapping_of(const void* pointer, void** start, std::size_t* size) {
  const std::optional<Mapping> mapping = find_mapping(pointer);
  if (!mapping) return kInvalidValue;
  *start = mapping->start;
  return answer(size, mapping->size);
}

int cudaMemsetAsync(void* to, int value, std::size_t size, Stream* stream) {
  return enqueue(stream, [=] { std::memset(to, value, size); });
}
int cudaMemset(void* to, int value, std::size_t size) {
  default_stream().mark().wait();
  std::memset(to, value, size);
  return kSuccess;
}

// A copy from pageable memory reads its source before the call returns, as in CUDA. NCCL relies on
// that to copy from its stack.
int cudaMemcpyAsync(void* to, const char* from, std::size_t size, int /*kind*/, Stream* stream) {
  if (find_mapping(from)) return enqueue(stream, [=] { std::memmove(to, from, size); });
  return enqueue(stream, [to, bytes = std::string(from, size)] {
    std::memcpy(to, bytes.data(), bytes.size());
  });
}
int cudaMemcpy(void* to, const void* from, std::size_t size) {
  default_stream().mark().wait();
  std::memmove(to, from, size);
  return kSuccess;
}
int cudaMemcpyBatchAsync() { return kNotSupported; }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace weft::stand_in
