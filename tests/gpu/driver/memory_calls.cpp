// The stand-in CUDA driver's calls that allocate, map, copy, describe and export memory.
#include "gpu/driver/state.h"

namespace weft::gpu {
namespace {

using cuda::DevicePointer;
using Kind = Allocation::Kind;

// As on a real driver, a small allocation is not aligned to a page.
std::size_t alignment_for(std::size_t size) { return size < cuda::granule ? 512 : cuda::granule; }

int allocate(const CallScope& scope, Kind kind, int gpu, std::size_t size,
             DevicePointer* address) try {
  if (scope.breaks_capture()) return kUnsafeInCapture;
  scope.require(size > 0, "the size is 0");
  *address = state().memory.allocate(kind, gpu, size, alignment_for(size));
  return kSuccess;
} catch (const std::bad_alloc&) {
  return kOutOfMemory;
}

Allocation& whole(const CallScope& scope, Kind kind, Range range) {
  Allocation* allocation = state().memory.find(range.start);
  scope.require(allocation && allocation->kind == kind && allocation->range == range,
                "not a whole allocation of the right kind");
  return *allocation;
}

Allocation& for_copy(const CallScope& scope, Range on_device, const void* on_host) {
  scope.current_gpu();
  Allocation* allocation = state().memory.find(on_device.start);
  scope.require(
      allocation && allocation->kind != Kind::reserved && allocation->range.holds(on_device),
      "the range is not inside an allocation");
  scope.require(!is_device(address_of(on_host)), "the host's pointer is a device's");
  return *allocation;
}

// Returns the GPU of a handle from cuMemCreate. The stand-in keeps no record of handles: a handle
// is the allocation's size, which is a multiple of cuda::granule, plus the GPU's ordinal.
int gpu_of(cuda::Physical handle) { return static_cast<int>(handle % cuda::granule); }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cuMemAlloc_v2(DevicePointer* address, std::size_t size) {
  const CallScope scope(__func__);
  return allocate(scope, Kind::plain, scope.current_gpu(), size, address);
}

int cuMemAllocManaged(DevicePointer* address, std::size_t size, unsigned flags) {
  const CallScope scope(__func__);
  scope.require(flags == cuda::attach_globally, "unexpected flags");
  return allocate(scope, Kind::managed, scope.current_gpu(), size, address);
}

int cuMemFree_v2(DevicePointer address) {
  const CallScope scope(__func__);
  scope.current_gpu();
  if (scope.breaks_capture()) return kUnsafeInCapture;
  const Allocation* allocation = state().memory.find(address);
  scope.require(allocation && allocation->range.start == address &&
                    (allocation->kind == Kind::plain || allocation->kind == Kind::managed),
                "not the start of an allocation");
  state().memory.free(*allocation);
  return kSuccess;
}

int cuMemAddressReserve(DevicePointer* address, std::size_t size, std::size_t alignment,
                        DevicePointer wish, cuda::Flags flags) {
  const CallScope scope(__func__);
  scope.require(size % cuda::granule == 0, "the size is not in whole granules");
  scope.require(alignment <= cuda::granule && wish == 0 && flags == 0, "unexpected options");
  return allocate(scope, Kind::reserved, 0, size, address);
}

int cuMemCreate(cuda::Physical* handle, std::size_t size,
                const cuda::PhysicalProperties* properties, cuda::Flags flags) {
  const CallScope scope(__func__);
  const int gpu = scope.context_of(properties->location.ordinal).gpu;
  scope.require(size > 0 && size % cuda::granule == 0, "the size is not in whole granules");
  scope.require(flags == 0 && *properties == cuda::PhysicalProperties{.location{.ordinal = gpu}},
                "only pinned device memory that allows RDMA is modelled");
  *handle = size + gpu;
  return kSuccess;
}

int cuMemMap(DevicePointer address, std::size_t size, std::size_t offset, cuda::Physical handle,
             cuda::Flags flags) {
  const CallScope scope(__func__);
  scope.require(offset == 0 && flags == 0, "the offset and the flags must be 0");
  scope.require(handle - gpu_of(handle) == size, "not a handle of this size");
  Allocation* reserved = state().memory.find(address);
  scope.require(
      reserved && reserved->kind == Kind::reserved && reserved->range.holds({address, size}),
      "the range is not inside a reservation");
  scope.require(address == (reserved->mappings.empty() ? reserved->range.start
                                                       : reserved->mappings.back().end()),
                "only handles that are mapped one after another are modelled");
  reserved->mappings.push_back({address, size});
  if (address + size == reserved->range.end()) reserved->kind = Kind::mapped;
  reserved->gpu = gpu_of(handle);
  return kSuccess;
}

int cuMemSetAccess(DevicePointer address, std::size_t size, const cuda::Access* access,
                   std::size_t count) {
  const CallScope scope(__func__);
  const int gpu = whole(scope, Kind::mapped, {address, size}).gpu;
  scope.require(count == 1 && *access == cuda::Access{.location{.ordinal = gpu}},
                "only full access by the owner is modelled");
  return kSuccess;
}

int cuMemcpyHtoD_v2(DevicePointer to, const void* from, std::size_t size) {
  const CallScope scope(__func__);
  if (scope.breaks_capture()) return kUnsafeInCapture;
  state().memory.write(for_copy(scope, {to, size}, from), to,
                       {static_cast<const std::byte*>(from), size});
  return kSuccess;
}

int cuMemcpyDtoH_v2(void* to, DevicePointer from, std::size_t size) {
  const CallScope scope(__func__);
  if (scope.breaks_capture()) return kUnsafeInCapture;
  state().memory.read(for_copy(scope, {from, size}, to), from, {static_cast<std::byte*>(to), size});
  return kSuccess;
}

int cuPointerGetAttributes(unsigned count, const cuda::PointerAttribute* attributes, void** values,
                           DevicePointer address) {
  const CallScope scope(__func__);
  const Allocation* allocation = state().memory.find(address);
  const bool managed = allocation && allocation->kind == Kind::managed;
  const std::optional<int> gpu = managed ? allocation->gpu : state().owner_of({address, 1});
  for (unsigned i = 0; i < count; ++i) {
    using enum cuda::PointerAttribute;
    if (attributes[i] == memory_type) {
      *static_cast<cuda::MemoryType*>(values[i]) =
          gpu ? cuda::MemoryType::device : cuda::MemoryType::unknown;
    } else if (attributes[i] == context) {
      // Memory from cuMemCreate belongs to no context.
      const bool has_context = gpu && allocation && allocation->kind != Kind::mapped;
      *static_cast<Context**>(values[i]) = has_context ? &scope.context_of(*gpu) : nullptr;
    } else if (attributes[i] == is_managed) {
      *static_cast<unsigned*>(values[i]) = managed ? 1 : 0;
    } else {
      scope.require(attributes[i] == device_ordinal, "an unexpected attribute");
      *static_cast<int*>(values[i]) = gpu.value_or(0);
    }
  }
  return kSuccess;
}

int cuMemGetHandleForAddressRange(void* handle, DevicePointer address, std::size_t size,
                                  cuda::RangeHandle type, cuda::Flags flags) {
  const CallScope scope(__func__);
  const Range pages{address, size};
  const bool knows_flag = driver_version() >= cuda::map_through_pcie_since;
  scope.require(driver_version() >= cuda::dma_buf_since, "this version lacks the call");
  scope.require(type == cuda::RangeHandle::dma_buf, "an unknown type of handle");
  scope.require(flags == 0 || (knows_flag && flags == cuda::map_through_pcie), "unknown flags");
  scope.require(size > 0 && pages_of(pages) == pages, "the range is not in whole pages");
  const std::optional<int> owner = state().owner_of(pages);
  if (!owner) return kInvalidValue;
  scope.require(runtime::owner_of(address).has_value() || scope.current_gpu() == *owner,
                "this thread's context is another GPU's");
  if (refuses("export") || (flags != 0 && refuses("pcie"))) return kNotSupported;
  const int descriptor = state().export_pages(pages);
  if (descriptor < 0) return kOutOfMemory;
  *static_cast<int*>(handle) = descriptor;
  return kSuccess;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace weft::gpu
