// A stand-in for the calls of NVML that NCCL makes. A device handle is the address of a Gpu. Every
// GPU appears to be joined to an NVSwitch by all its NVLinks.
#include <array>
#include <span>

#include "nccl/stand_in/cuda/gpus.h"

namespace weft::stand_in {
namespace {

constexpr int kSuccess = 0, kNotSupported = 3, kNotFound = 6;

// The start of nvmlPciInfo_t. NCCL's declaration of that structure is shorter than NVML's, so
// nothing past these fields may be written.
struct PciInfo {
  std::array<char, 16> address;
  unsigned domain, bus, device, ids, subsystem_ids;
};

struct FieldValue {
  static constexpr unsigned kLinkState = 165;

  unsigned field, link;
  std::array<long, 2> times;
  int type, result;
  unsigned long value;
};

int give_handle(const Gpu* gpu, const Gpu** handle) {
  return gpu ? answer(handle, gpu) : kNotFound;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* nvmlErrorString() { return "refused by the stand-in NVML"; }
int nvmlInit() { return kSuccess; }
int nvmlInit_v2() { return kSuccess; }
int nvmlShutdown() { return kSuccess; }

int nvmlDeviceGetCount_v2(unsigned* count) { return answer(count, gpus().size()); }
int nvmlDeviceGetHandleByIndex(int index, const Gpu** handle) {
  return give_handle(find_gpu(index), handle);
}
int nvmlDeviceGetHandleByPciBusId(const char* address, const Gpu** handle) {
  return give_handle(find_gpu(address), handle);
}
int nvmlDeviceGetIndex(const Gpu* gpu, int* index) { return answer(index, gpu->index); }
int nvmlDeviceGetCudaComputeCapability(const Gpu* /*gpu*/, int* major, int* minor) {
  *major = compute_capability_major();
  return answer(minor, 0);
}

int nvmlDeviceGetPciInfo_v3(const Gpu* gpu, PciInfo* info) {
  constexpr unsigned kNvidia = 0x10DE;
  *info = {{}, gpu->domain, gpu->bus, gpu->device, kNvidia, kNvidia};
  gpu->address.copy(info->address.data(), info->address.size() - 1);
  return kSuccess;
}
int nvmlDeviceGetCurrPcieLinkGeneration(const Gpu* /*gpu*/, int* generation) {
  return answer(generation, compute_capability_major() < 9 ? 4 : 5);
}
int nvmlDeviceGetCurrPcieLinkWidth(const Gpu* /*gpu*/, int* lanes) { return answer(lanes, 16); }

int nvmlDeviceGetP2PStatus(const Gpu* /*from*/, const Gpu* /*to*/, int /*kind*/, int* status) {
  return answer(status, 0);
}
int nvmlDeviceGetNvLinkCapability(const Gpu* /*gpu*/, int /*link*/, int /*capability*/, int* has) {
  return answer(has, 1);
}
int nvmlDeviceGetNvLinkState(const Gpu* /*gpu*/, int /*link*/, int* up) { return answer(up, 1); }
// Reports the placeholder PCI address that NVML gives in a virtual machine, from which NCCL
// concludes that the NVLink leads to an NVSwitch.
int nvmlDeviceGetNvLinkRemotePciInfo(const Gpu* /*gpu*/, int /*link*/, PciInfo* info) {
  return answer(info, {{"fffffff:ffff:ff"}});
}
int nvmlDeviceGetFieldValues(const Gpu* /*gpu*/, int count, FieldValue* values) {
  for (FieldValue& value : std::span(values, count)) {
    value.result = value.field == FieldValue::kLinkState ? kSuccess : kNotSupported;
    value.value = 1;
  }
  return kSuccess;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace weft::stand_in
