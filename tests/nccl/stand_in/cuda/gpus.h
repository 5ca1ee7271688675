// The GPUs that the stand-in pretends to have. STAND_IN_GPUS lists their PCI addresses, and
// STAND_IN_ARCHITECTURE gives their compute capability, such as 90. The default is one A100.
#pragma once

#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace weft::stand_in {

struct Gpu {
  int index;
  std::string address;  // The PCI address, in the form that sysfs uses.
  unsigned domain, bus, device;
};

inline constexpr std::size_t kGpuMemory = std::size_t{16} << 30;

const std::vector<Gpu>& gpus();
const Gpu* find_gpu(int index);
const Gpu* find_gpu(const char* address);
int compute_capability_major();

// The index of the calling thread's current GPU, which cudaSetDevice sets.
int& current_gpu();

// Returns the value of a CUDA device attribute. The runtime and the driver use the same numbers for
// attributes.
int gpu_attribute(int attribute);

// Stores a call's result in its output parameter. Returns zero, which means success in the CUDA
// runtime, the CUDA driver and NVML alike.
template <class T>
int answer(T* out, std::type_identity_t<T> value) {
  *out = std::move(value);
  return 0;
}

}  // namespace weft::stand_in
