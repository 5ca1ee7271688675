// One pretend GPU, as CUDA's runtime and NVML describe it. A call that ignores all its arguments
// is declared without them.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstring>

namespace {

constexpr int kMajor = 8;  // An A100, on which NCCL allows LL128.
constexpr int kNvmlSuccess = 0, kNvmlNotSupported = 3;

template <class T>
cudaError_t answer(T* out, T value) {
  *out = value;
  return cudaSuccess;
}

}  // namespace

extern "C" {

const char* cudaGetErrorString(cudaError_t /*error*/) { return "refused by the stand-in runtime"; }
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) { return answer(count, 1); }
cudaError_t cudaGetDevice(int* device) { return answer(device, 0); }
cudaError_t cudaSetDevice(int device) { return device == 0 ? cudaSuccess : cudaErrorInvalidValue; }
cudaError_t cudaDeviceGetByPCIBusId(int* device) { return answer(device, 0); }
cudaError_t cudaDeviceGetPCIBusId(char* id, int size) {
  std::snprintf(id, size, "0000:00:00.0");
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, int attribute) {
  constexpr int kComputeCapabilityMajor = 75;
  return answer(value, attribute == kComputeCapabilityMajor ? kMajor : 0);
}
cudaError_t cudaFuncGetAttributes(void* attributes) {
  std::memset(attributes, 0, 56);  // Their size in CUDA 11.
  return cudaSuccess;
}

cudaError_t cudaDeviceSetLimit() { return cudaSuccess; }
cudaError_t cudaFuncSetAttribute() { return cudaSuccess; }
cudaError_t cudaThreadExchangeStreamCaptureMode() { return cudaSuccess; }

// Every rank pretends to be on a host of its own, so none of these is needed.
cudaError_t cudaGetDeviceProperties() { return cudaErrorNotSupported; }
cudaError_t cudaDeviceCanAccessPeer() { return cudaErrorNotSupported; }
cudaError_t cudaDeviceEnablePeerAccess() { return cudaErrorNotSupported; }
cudaError_t cudaIpcGetMemHandle() { return cudaErrorNotSupported; }
cudaError_t cudaIpcOpenMemHandle() { return cudaErrorNotSupported; }
cudaError_t cudaIpcCloseMemHandle() { return cudaErrorNotSupported; }

// nvcc's start-up code calls these for the device code, which is never run.
// NOLINTBEGIN(bugprone-reserved-identifier)
void** __cudaRegisterFatBinary() {
  static void* handle;
  return &handle;
}
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}
cudaError_t __cudaPopCallConfiguration() { return cudaErrorNotSupported; }
// NOLINTEND(bugprone-reserved-identifier)

const char* nvmlErrorString() { return "refused by the stand-in NVML"; }
int nvmlInit_v2() { return kNvmlSuccess; }
int nvmlShutdown() { return kNvmlSuccess; }
int nvmlDeviceGetCount_v2(int* count) { return answer(count, 1); }
int nvmlDeviceGetHandleByIndex(unsigned /*index*/, const int** gpu) { return answer(gpu, &kMajor); }
int nvmlDeviceGetHandleByPciBusId(const char* /*id*/, const int** gpu) {
  return answer(gpu, &kMajor);
}
int nvmlDeviceGetIndex(const int* /*gpu*/, int* index) { return answer(index, 0); }
int nvmlDeviceGetCudaComputeCapability(const int* /*gpu*/, int* major, int* minor) {
  *major = kMajor;
  return answer(minor, 0);
}
int nvmlDeviceGetP2PStatus(const int* /*from*/, const int* /*to*/, int /*kind*/, int* status) {
  return answer(status, 0);
}
int nvmlDeviceGetNvLinkState() { return kNvmlNotSupported; }
int nvmlDeviceGetNvLinkRemotePciInfo() { return kNvmlNotSupported; }
int nvmlDeviceGetNvLinkCapability() { return kNvmlNotSupported; }

}  // extern "C"
