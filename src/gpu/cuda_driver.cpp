// Loads libcuda, and formats its errors.
#include "gpu/cuda_driver.h"

#include <dlfcn.h>

#include "common/format.h"

namespace weft::gpu::cuda {
namespace {

// The driver is loaded by its versioned name, because plain libcuda.so is often missing from
// containers, or is the CUDA toolkit's stub, which does nothing.
constexpr const char* library_name = "libcuda.so.1";

}  // namespace

Expected<Driver> Driver::load() {
  void* library = dlopen(library_name, RTLD_NOW | RTLD_LOCAL);
  if (!library) return tl::unexpected(formatted("CUDA's driver did not load ({})", dlerror()));
  const Driver driver(library);
  return driver(init, 0).map([&] { return driver; });
}

void* Driver::address_of(const char* symbol) const { return dlsym(library_, symbol); }

std::string Driver::lacks(const char* symbol) {
  return formatted("{} is too old to have {}", library_name, symbol);
}

std::string Driver::refused(const char* symbol, Status status) const {
  const char* name = nullptr;
  if (const auto function = find(get_error_name)) function(status, &name);
  return formatted("{} gave {} ({})", symbol, name ? name : "an unnamed error", status);
}

}  // namespace weft::gpu::cuda
