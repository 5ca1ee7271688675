// The stand-in runtime's version of the CUDA driver's cuMem calls. A physical allocation is a
// memory file, so that another process can map it. The GPUs of one host reach each other's memory
// through such mappings.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdint>
#include <mutex>

#include "common/unique_fd.h"
#include "nccl/stand_in/cuda/calls.h"
#include "nccl/stand_in/cuda/gpus.h"
#include "nccl/stand_in/cuda/mappings.h"

namespace weft::stand_in {
namespace {

constexpr std::size_t kGranule = 2 << 20;
constexpr int kUnbacked = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Properties {
  static constexpr int kOnDevice = 1, kFileHandles = 1;

  int type, handle_types, location, ordinal;
  void* unused;
  std::uint64_t flags;
};

// A physical allocation, whose address is the handle from cuMemCreate. The file holds the memory
// followed by the properties, so that a process that imports the file gets both.
struct Physical {
  UniqueFd file;
  Properties properties;
  int handles = 0;
  // Keeps the object alive while `handles` is above zero. Each Mapping also holds a reference.
  std::shared_ptr<Physical> self;
};

std::mutex handle_mutex;  // Guards `handles` and `self` of every Physical.

int give_handle(const std::shared_ptr<Physical>& physical, Physical** handle) {
  const std::scoped_lock lock(handle_mutex);
  ++physical->handles;
  physical->self = physical;
  return answer(handle, physical.get());
}

int release(Physical* physical) {
  const std::scoped_lock lock(handle_mutex);
  if (--physical->handles == 0) std::exchange(physical->self, nullptr).reset();
  return kSuccess;
}

int import_file(Physical** handle, std::intptr_t descriptor) {
  auto physical = std::make_shared<Physical>(Physical{UniqueFd(dup(static_cast<int>(descriptor)))});
  constexpr off_t kSize = sizeof(Properties);
  struct stat file{};
  if (fstat(physical->file.number(), &file) != 0 ||
      pread(physical->file.number(), &physical->properties, kSize, file.st_size - kSize) != kSize) {
    return kInvalidValue;
  }
  return give_handle(physical, handle);
}

int create(Physical** handle, off_t size, const Properties* properties) {
  if (properties->handle_types > Properties::kFileHandles) return kNotSupported;
  const UniqueFd file(memfd_create("stand-in GPU memory", MFD_CLOEXEC));
  if (pwrite(file.number(), properties, sizeof *properties, size) < 0) return kOutOfMemory;
  return import_file(handle, file.number());
}

int reserve(void** start, std::size_t size, std::size_t alignment) {
  alignment = std::max(alignment, kGranule);
  std::size_t room = size + alignment;
  auto* const first = static_cast<std::byte*>(mmap(nullptr, room, PROT_NONE, kUnbacked, -1, 0));
  if (first == MAP_FAILED) return kOutOfMemory;
  *start = first;
  auto* const aligned = static_cast<std::byte*>(std::align(alignment, size, *start, room));
  munmap(first, aligned - first);
  munmap(aligned + size, room - size);
  return kSuccess;
}

int map(std::byte* start, std::size_t size, off_t offset, Physical* physical) {
  if (mmap(start, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, physical->file.number(),
           offset) == MAP_FAILED) {
    return kOutOfMemory;
  }
  const std::scoped_lock lock(handle_mutex);
  const bool on_device = physical->properties.location == Properties::kOnDevice;
  add_mapping({start, size, on_device ? Place::device : Place::host,
               on_device ? physical->properties.ordinal : current_gpu(), true, physical->self});
  return kSuccess;
}

int unmap(std::byte* start, std::size_t size) {
  for (std::size_t offset = 0; offset < size; offset += kGranule) remove_mapping(start + offset);
  return mmap(start, size, PROT_NONE, kUnbacked | MAP_FIXED, -1, 0) == start ? kSuccess
                                                                             : kInvalidValue;
}

int retain(Physical** handle, const void* inside) {
  const std::optional<Mapping> mapping = find_mapping(inside);
  if (!mapping || !mapping->from_cu_mem) return kInvalidValue;
  return give_handle(std::static_pointer_cast<Physical>(mapping->owner), handle);
}

int address_range(void** start, std::size_t* size, const void* inside) {
  const std::optional<Mapping> mapping = find_mapping(inside);
  if (!mapping) return kInvalidValue;
  if (start) *start = mapping->start;
  if (size) *size = mapping->size;
  return kSuccess;
}

int pointer_attribute(int* value, int attribute, const void* pointer) {
  enum : int { memory_type = 2, ordinal = 9, legacy_ipc = 10 };
  const std::optional<Mapping> mapping = find_mapping(pointer);
  if (!mapping) return kInvalidValue;
  if (attribute == memory_type) return answer(value, static_cast<int>(mapping->place));
  if (attribute == ordinal) return answer(value, mapping->gpu);
  return attribute == legacy_ipc ? answer(value, 0) : kNotSupported;
}

// Forwards a dma-buf export to the stand-in driver of tests/gpu, because only that driver's
// dma-bufs can be registered with the emulated NIC.
int export_dma_buf(int* descriptor, void* start, std::size_t size, int type, std::uint64_t flags) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!driver) return kNotSupported;
  const auto call =
      reinterpret_cast<decltype(&export_dma_buf)>(dlsym(driver, "cuMemGetHandleForAddressRange"));
  return call(descriptor, start, size, type, flags);
}

}  // namespace

DriverCalls memory_driver_calls() {
  return {driver_call("cuMemCreate", create),
          driver_call("cuMemRetainAllocationHandle", retain),
          driver_call("cuMemRelease", release),
          driver_call("cuMemImportFromShareableHandle", import_file),
          driver_call("cuMemExportToShareableHandle",
                      [](int* descriptor, const Physical* physical) {
                        return answer(descriptor, dup(physical->file.number()));
                      }),
          driver_call("cuMemGetAllocationPropertiesFromHandle",
                      [](Properties* properties, const Physical* physical) {
                        return answer(properties, physical->properties);
                      }),
          driver_call("cuMemGetAllocationGranularity",
                      [](std::size_t* granule) { return answer(granule, kGranule); }),
          driver_call("cuMemAddressReserve", reserve),
          driver_call("cuMemAddressFree",
                      [](void* start, std::size_t size) {
                        return munmap(start, size) == 0 ? kSuccess : kInvalidValue;
                      }),
          driver_call("cuMemMap", map),
          driver_call("cuMemUnmap", unmap),
          driver_call("cuMemSetAccess", [] { return kSuccess; }),
          driver_call("cuMemGetAddressRange", address_range),
          driver_call("cuPointerGetAttribute", pointer_attribute),
          driver_call("cuMemGetHandleForAddressRange", export_dma_buf)};
}

}  // namespace weft::stand_in
