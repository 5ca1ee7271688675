// Reads the list of stand-in GPUs from the environment, and answers queries about their attributes.
#include "nccl/stand_in/cuda/gpus.h"

#include <cstdio>
#include <utility>

#include "common/text.h"
#include "gpu/stand_in.h"

namespace weft::stand_in {
namespace {

Gpu at_address(const std::string& address, std::size_t index) {
  Gpu gpu{static_cast<int>(index), address};
  std::sscanf(address.c_str(), "%x:%x:%x", &gpu.domain, &gpu.bus, &gpu.device);
  return gpu;
}

}  // namespace

const std::vector<Gpu>& gpus() {
  // The list is never destroyed, because NCCL's threads may outlive main.
  static const auto* const all = [] {
    std::string addresses = environment("STAND_IN_GPUS");
    if (addresses.empty()) addresses = "00f0:10:00.0";
    auto* list = new std::vector<Gpu>;
    for (const std::string_view address : split(addresses, ',')) {
      list->push_back(at_address(std::string(address), list->size()));
    }
    return list;
  }();
  return *all;
}

const Gpu* find_gpu(int index) {
  return index >= 0 && std::cmp_less(index, gpus().size()) ? &gpus()[index] : nullptr;
}

const Gpu* find_gpu(const char* address) {
  const Gpu wanted = at_address(address, 0);
  for (const Gpu& gpu : gpus()) {
    if (gpu.domain == wanted.domain && gpu.bus == wanted.bus && gpu.device == wanted.device) {
      return &gpu;
    }
  }
  return nullptr;
}

int compute_capability_major() {
  static const int major = gpu::setting("STAND_IN_ARCHITECTURE", 80) / 10;
  return major;
}

int& current_gpu() {
  thread_local int index = 0;
  return index;
}

int gpu_attribute(int attribute) {
  enum : int {
    major = 75,
    shared_memory = 97,
    virtual_memory = 102,
    rdma_with_virtual_memory = 110,
    gpu_direct = 116,
    dma_buf = 124
  };
  switch (attribute) {
    case major:
      return compute_capability_major();
    case shared_memory:
      return 227 << 10;
    case virtual_memory:
    case rdma_with_virtual_memory:
    case gpu_direct:
      return 1;
    case dma_buf:  // dma-buf needs the stand-in driver of tests/gpu, which does the export.
      return gpu::find_stand_in() && !gpu::refuses("export");
    default:  // Every other feature is absent, including multicast and fabric handles.
      return 0;
  }
}

}  // namespace weft::stand_in
