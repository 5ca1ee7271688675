// Loads NCCL and the CUDA runtime for the checker, and turns their error codes into exceptions.
#include "nccl/checker/api.h"

#include <dlfcn.h>

#include <stdexcept>

namespace weft::checker {

// The library is loaded with RTLD_GLOBAL, so that an NCCL which links the CUDA runtime dynamically
// uses the runtime that the checker loaded.
Library::Library(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL)) {
  if (!handle_) throw std::runtime_error(dlerror());
}

void* Library::find(const char* name) const {
  void* function = dlsym(handle_, name);
  if (!function) throw std::runtime_error(dlerror());
  return function;
}

void Cuda::check(cudaError_t result, const char* call) const {
  if (result != cudaSuccess)
    throw std::runtime_error(call + (": " + std::string(cudaGetErrorString(result))));
}

void Nccl::check(ncclResult_t result, const char* call) const {
  if (result != ncclSuccess)
    throw std::runtime_error(call + (": " + std::string(ncclGetErrorString(result))));
}

int Nccl::version() const {
  int number = 0;
  check(ncclGetVersion(&number), "ncclGetVersion");
  return number;
}

}  // namespace weft::checker
