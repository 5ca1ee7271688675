// A stand-in for GDRCopy. It needs the stand-in driver's memory, so it is part of the driver's
// library, to which tests/gpu/run makes a symbolic link named libgdrapi.so.2. gdr_map returns the
// device address itself, on which the CPU faults, so only gdr_copy_to_mapping and
// gdr_copy_from_mapping can access a mapping.
#include <atomic>
#include <cerrno>

#include "gpu/driver/state.h"

namespace weft::gpu {
namespace {

constexpr std::uint64_t kGpuPage = 64 << 10;
// The smallest alignment that any device allocation has.
constexpr std::uint64_t kLeastAlignment = 256;

// Whether the GPU pages all belong to one allocation, or to one handle from cuMemCreate, as
// NVIDIA's kernel driver requires of the pages of one pin. A small allocation may start anywhere in
// the first page, so every possible start in that page is tried.
bool is_in_one_mapping(Range pages) {
  for (std::uint64_t at = pages.start; at < pages.start + kGpuPage; at += kLeastAlignment) {
    const std::optional<Range> mapping = state().mapping_of(at);
    if (mapping && mapping->end() > pages.end() - kGpuPage) return true;
  }
  return false;
}

// Whether a new pin of `size` bytes fits beside the existing pins in BAR1, the PCI address range
// through which the CPU reaches GPU memory. The stand-in's BAR1 has 256 MiB by default, as on a GPU
// with a small BAR1.
bool fits_in_bar1(std::uint64_t size) {
  for (const auto& pin : state().pins) size += pin.second.size;
  return !refuses("bar1") &&
         size / kGpuPage <= static_cast<std::uint64_t>(setting("STAND_IN_GPU_BAR1_PAGES", 4096));
}

// Checks that a range is inside a pinned mapping, and returns its allocation. Returns null for the
// memory of the stand-in CUDA runtime, which the CPU accesses directly.
Allocation* mapped(const CallScope& scope, unsigned long handle, const void* at, std::size_t size) {
  Allocation* allocation = state().memory.find(address_of(at));
  scope.require((allocation || runtime::owner_of(address_of(at))) &&
                    state().pins.contains(handle) &&
                    state().pins[handle].holds({address_of(at), size}),
                "the memory is not mapped");
  return allocation;
}

// Gives atomic access to a word of the stand-in runtime's memory, because that runtime's kernels
// poll the word from other threads.
std::atomic_ref<std::uint64_t> runtime_word(const CallScope& scope, const void* at,
                                            std::size_t size) {
  scope.require(size == sizeof(std::uint64_t) && address_of(at) % size == 0,
                "only aligned words of the runtime's memory are modelled");
  return std::atomic_ref(*static_cast<std::uint64_t*>(const_cast<void*>(at)));
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void* gdr_open() { return refuses("gdrdrv") ? nullptr : &state(); }
int gdr_close(void* /*session*/) { return 0; }

int gdr_pin_buffer(void* /*session*/, unsigned long address, std::size_t size,
                   std::uint64_t /*token*/, std::uint32_t /*space*/, unsigned long* handle) {
  const CallScope scope(__func__);
  scope.require(address % kGpuPage == 0 && size % kGpuPage == 0, "these are not whole GPU pages");
  if (!is_in_one_mapping({address, size})) return EINVAL;
  if (!fits_in_bar1(size)) return ENOMEM;
  *handle = state().count(__func__);
  state().pins[*handle] = {address, size};
  return 0;
}

int gdr_pin_buffer_v2(void* session, unsigned long address, std::size_t size,
                      std::uint32_t /*flags*/, unsigned long* handle) {
  return gdr_pin_buffer(session, address, size, 0, 0, handle);
}

int gdr_unpin_buffer(void* /*session*/, unsigned long handle) {
  const CallScope scope(__func__);
  scope.require(state().pins.erase(handle) == 1, "nothing is pinned");
  return 0;
}

int gdr_map(void* /*session*/, unsigned long handle, void** start, std::size_t size) {
  const CallScope scope(__func__);
  scope.require(state().pins[handle].size == size, "this is not what was pinned");
  *start = pointer_to(state().pins[handle].start);
  return 0;
}

int gdr_unmap(void* /*session*/, unsigned long handle, void* start, std::size_t size) {
  const CallScope scope(__func__);
  scope.require(state().pins[handle] == Range{address_of(start), size}, "this was not mapped");
  return 0;
}

int gdr_copy_to_mapping(unsigned long handle, void* to, const void* from, std::size_t size) {
  const CallScope scope(__func__);
  if (Allocation* allocation = mapped(scope, handle, to, size)) {
    state().memory.write(*allocation, address_of(to), {static_cast<const std::byte*>(from), size});
  } else {
    runtime_word(scope, to, size) = *static_cast<const std::uint64_t*>(from);
  }
  return 0;
}

int gdr_copy_from_mapping(unsigned long handle, void* to, const void* from, std::size_t size) {
  const CallScope scope(__func__);
  if (Allocation* allocation = mapped(scope, handle, from, size)) {
    // CUDA does not document this read as a flush, so it is one only where CUDA has no other.
    if (has_two_paths()) state().memory.flush({}, allocation->gpu);
    state().memory.read(*allocation, address_of(from), {static_cast<std::byte*>(to), size});
  } else {
    *static_cast<std::uint64_t*>(to) = runtime_word(scope, from, size);
  }
  return 0;
}
}
#pragma GCC visibility pop

}  // namespace weft::gpu
