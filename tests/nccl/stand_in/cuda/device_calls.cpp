// The stand-in CUDA runtime's calls about devices, contexts, versions and errors.
#include <array>
#include <cstdio>
#include <cstring>

#include "nccl/stand_in/cuda/calls.h"
#include "nccl/stand_in/cuda/gpus.h"

namespace weft::stand_in {
namespace {

constexpr int kVersion = 13000;
constexpr const char* kErrorText = "refused by the stand-in CUDA runtime";

// Fills in the fields of cudaDeviceProp that nccl-tests and NCCL read. Among those fields, only the
// PCI address has an offset that differs between CUDA releases, so the caller gives that offset as
// `pci_offset`.
int describe(std::byte* properties, int index, std::size_t pci_offset) {
  constexpr std::size_t kSmallestSize = 728, kMemoryOffset = 288, kMajorOffset = 360;
  const Gpu* gpu = find_gpu(index);
  if (!gpu) return kInvalidDevice;
  const auto put = [&](std::size_t offset, const auto& value) {
    std::memcpy(properties + offset, &value, sizeof value);
  };
  std::memset(properties, 0, kSmallestSize);
  put(0, "Stand-in GPU");
  put(kMemoryOffset, kGpuMemory);
  put(kMajorOffset, compute_capability_major());
  put(pci_offset, std::array{gpu->bus, gpu->device, gpu->domain});
  return kSuccess;
}

int find_driver_call(const char* name, void** function, int* status) {
  static const auto* const calls = [] {
    auto* all = new DriverCalls(device_driver_calls());
    all->merge(memory_driver_calls());
    all->merge(stream_driver_calls());
    all->merge(launch_driver_calls());
    return all;
  }();
  const auto call = calls->find(name);
  *function = call == calls->end() ? nullptr : call->second;
  if (status) *status = *function ? 0 : 1;
  return kSuccess;
}

}  // namespace

// In the stand-in, the handle of a CUDA context is the address of its Gpu.
DriverCalls device_driver_calls() {
  const auto error_text = [](int /*error*/, const char** text) { return answer(text, kErrorText); };
  return {driver_call("cuGetErrorString", error_text),
          driver_call("cuGetErrorName", error_text),
          driver_call("cuDeviceGet", [](int* device, int index) { return answer(device, index); }),
          driver_call(
              "cuDeviceGetAttribute",
              [](int* value, int attribute) { return answer(value, gpu_attribute(attribute)); }),
          driver_call("cuDeviceGetUuid", [](std::array<int, 4>* uuid,
                                            int device) { return answer(uuid, {1, device}); }),
          driver_call("cuCtxGetDevice", [](int* device) { return answer(device, current_gpu()); }),
          driver_call("cuCtxGetCurrent",
                      [](const Gpu** context) { return answer(context, find_gpu(current_gpu())); }),
          driver_call("cuCtxSetCurrent", [](const Gpu* context) {
            return answer(&current_gpu(), context ? context->index : 0);
          })};
}

#pragma GCC visibility push(default)
extern "C" {

const char* cudaGetErrorString() { return kErrorText; }
int cudaGetLastError() { return kSuccess; }
int cudaDriverGetVersion(int* version) { return answer(version, kVersion); }
int cudaRuntimeGetVersion(int* version) { return answer(version, kVersion); }

int cudaGetDriverEntryPoint(const char* name, void** function, unsigned long /*flags*/,
                            int* status) {
  return find_driver_call(name, function, status);
}
int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                     unsigned long /*flags*/, int* status) {
  return find_driver_call(name, function, status);
}

int cudaGetDeviceCount(int* count) { return answer(count, static_cast<int>(gpus().size())); }
int cudaGetDevice(int* device) { return answer(device, current_gpu()); }
int cudaSetDevice(int device) {
  return find_gpu(device) ? answer(&current_gpu(), device) : kInvalidDevice;
}
int cudaDeviceGetByPCIBusId(int* device, const char* address) {
  const Gpu* gpu = find_gpu(address);
  return gpu ? answer(device, gpu->index) : kInvalidDevice;
}
int cudaDeviceGetPCIBusId(char* address, int size, int device) {
  const Gpu* gpu = find_gpu(device);
  if (!gpu) return kInvalidDevice;
  std::snprintf(address, size, "%s", gpu->address.c_str());
  return kSuccess;
}
int cudaDeviceGetAttribute(int* value, int attribute) {
  return answer(value, gpu_attribute(attribute));
}
// Programs built with CUDA 12 call cudaGetDeviceProperties_v2, and programs built with CUDA 13 call
// cudaGetDeviceProperties. Each function passes the offset of the PCI address in its release's
// cudaDeviceProp.
int cudaGetDeviceProperties_v2(std::byte* properties, int device) {
  return describe(properties, device, 584);
}
int cudaGetDeviceProperties(std::byte* properties, int device) {
  return describe(properties, device, 568);
}

int cudaDeviceCanAccessPeer(int* can) { return answer(can, 1); }
int cudaDeviceEnablePeerAccess() { return kSuccess; }
int cudaDeviceSetLimit() { return kSuccess; }
int cudaDeviceReset() { return kSuccess; }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace weft::stand_in
