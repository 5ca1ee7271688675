// Finds CUDA's versioned libraries, and gives them the names that libfabric opens.
#include "gpu/unversioned_names.h"

#include <dlfcn.h>

#include <initializer_list>

#include "common/library_alias.h"

namespace weft::gpu {
namespace {

constexpr const char* kRuntimeName = "libcudart.so";

// A library that opens is left loaded, since libfabric is about to open it too.
bool opens(const char* name, int flags = 0) {
  return dlopen(name, RTLD_NOW | RTLD_LOCAL | flags) != nullptr;
}

// Prefers a library that the program has loaded already, which may be in no folder that the loader
// searches, as in a Python package. After that it takes the first of `versions` that opens.
void supply(const char* name, std::initializer_list<const char*> versions) {
  if (opens(name)) return;
  for (const int flags : {RTLD_NOLOAD, 0}) {
    for (const char* version : versions) {
      if (opens(version, flags) && add_library_alias(name, version)) return;
    }
  }
}

}  // namespace

void supply_unversioned_names() {
  // The oldest runtime comes first, because a runtime needs a driver that is at least as new.
  supply(kRuntimeName, {"libcudart.so.11.0", "libcudart.so.12", "libcudart.so.13"});
  // Up to release 1.22, libfabric opens the driver by its unversioned name too.
  supply("libcuda.so", {"libcuda.so.1"});
}

std::string missing_runtime_advice() {
  if (opens(kRuntimeName)) return {};
  return "libfabric needs libcudart.so, which is missing: link that name to CUDA's libcudart.so.12 "
         "or the like, in a folder on the library path";
}

}  // namespace weft::gpu
