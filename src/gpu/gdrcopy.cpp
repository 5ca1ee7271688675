// Loads libgdrapi, and pins and maps GPU memory with it.
#include "gpu/gdrcopy.h"

#include <dlfcn.h>

#include <cstring>

#include "common/format.h"

namespace weft::gpu {
namespace {

constexpr const char* kLibrary = "libgdrapi.so.2";
constexpr std::uint32_t kThroughPcie = 1;

// Whether every mapping of GPU memory goes through PCIe. On architectures other than x86-64 the CPU
// may have a direct link to the GPU. Weft must then ask for PCIe, because only a read over PCIe is
// ordered after a NIC's writes.
#ifdef __x86_64__
constexpr bool kAlwaysPcie = true;
#else
constexpr bool kAlwaysPcie = false;
#endif

// GDRCopy's handle is a struct that holds one unsigned long. x86-64 and AArch64 both pass such a
// struct exactly as they pass the integer.
using Handle = unsigned long;

// Keeps a later load from starting before the earlier loads have finished. GDRCopy's mappings are
// write-combining, so the CPU could otherwise read one before it has seen a NIC's completion.
void finish_earlier_loads() {
#ifdef __x86_64__
  __builtin_ia32_mfence();
#else
  __sync_synchronize();
#endif
}

}  // namespace

struct GdrCopy::Calls {
  void* (*open)();
  int (*close)(void*);
  int (*pin)(void*, unsigned long, std::size_t, std::uint64_t, std::uint32_t, Handle*);
  // gdr_pin_buffer_v2, which exists from GDRCopy 2.5.
  int (*pin_with_flags)(void*, unsigned long, std::size_t, std::uint32_t, Handle*);
  int (*unpin)(void*, Handle);
  int (*map)(void*, Handle, void**, std::size_t);
  int (*unmap)(void*, Handle, void*, std::size_t);
  int (*write)(Handle, void*, const void*, std::size_t);
  int (*read)(Handle, void*, const void*, std::size_t);
};

GdrCopy::GdrCopy(const Calls& calls)
    : calls_(std::make_unique<Calls>(calls)), session_(calls.open()) {}

GdrCopy::~GdrCopy() {
  if (session_) calls_->close(session_);
}

Expected<std::unique_ptr<GdrCopy>> GdrCopy::open() {
  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  if (!library) return tl::unexpected(formatted("GDRCopy did not load ({})", dlerror()));
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    return function != nullptr;
  };
  Calls calls{};
  if ((!kAlwaysPcie && !find(calls.pin_with_flags, "gdr_pin_buffer_v2")) ||
      !find(calls.open, "gdr_open") || !find(calls.close, "gdr_close") ||
      !find(calls.pin, "gdr_pin_buffer") || !find(calls.unpin, "gdr_unpin_buffer") ||
      !find(calls.map, "gdr_map") || !find(calls.unmap, "gdr_unmap") ||
      !find(calls.write, "gdr_copy_to_mapping") || !find(calls.read, "gdr_copy_from_mapping")) {
    return tl::unexpected(formatted("GDRCopy is incomplete ({})", dlerror()));
  }
  std::unique_ptr<GdrCopy> opened(new GdrCopy(calls));
  if (!opened->session_) return tl::unexpected<std::string>("GDRCopy could not open /dev/gdrdrv");
  return opened;
}

Expected<std::unique_ptr<GdrCopy::Mapping>> GdrCopy::map(std::span<std::byte> on_gpu) const {
  const auto address = reinterpret_cast<std::uintptr_t>(on_gpu.data());
  const std::size_t lead = address % kGpuPage;
  const std::size_t size = (lead + on_gpu.size() + kGpuPage - 1) / kGpuPage * kGpuPage;
  std::unique_ptr<Mapping> mapping(new Mapping(*this, lead, size));
  const auto refusal = [](const char* call, int code) {
    return tl::unexpected(formatted("{} failed: {}", call, std::strerror(code)));
  };

  // The lock is declared after `mapping`, so that on failure it is released before ~Mapping runs.
  // That destructor takes `pinning_` too, and would otherwise deadlock.
  const std::scoped_lock lock(pinning_);
  if (const int code = kAlwaysPcie
                           ? calls_->pin(session_, address - lead, size, 0, 0, &mapping->handle_)
                           : calls_->pin_with_flags(session_, address - lead, size, kThroughPcie,
                                                    &mapping->handle_))
    return refusal("gdr_pin_buffer", code);
  mapping->pinned_ = true;
  void* start = nullptr;
  if (const int code = calls_->map(session_, mapping->handle_, &start, size))
    return refusal("gdr_map", code);
  mapping->start_ = start;
  return mapping;
}

GdrCopy::Mapping::~Mapping() {
  const std::scoped_lock lock(owner_.pinning_);
  if (start_) owner_.calls_->unmap(owner_.session_, handle_, start_, size_);
  if (pinned_) owner_.calls_->unpin(owner_.session_, handle_);
}

std::uint64_t GdrCopy::Mapping::read(std::size_t offset) const {
  std::uint64_t word = 0;
  finish_earlier_loads();
  owner_.calls_->read(handle_, &word, static_cast<std::byte*>(start_) + lead_ + offset,
                      sizeof word);
  return word;
}

void GdrCopy::Mapping::add(std::size_t offset, std::uint64_t value) const {
  const std::scoped_lock lock(owner_.adding_);
  const std::uint64_t sum = read(offset) + value;
  owner_.calls_->write(handle_, static_cast<std::byte*>(start_) + lead_ + offset, &sum, sizeof sum);
}

}  // namespace weft::gpu
