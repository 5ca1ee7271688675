// Loads CUDA's driver at run time, and declares the part of its interface that Weft uses. With
// these declarations, a build without the CUDA toolkit can still use GPUs.
// tests/gpu/declarations_test.cpp compares them with cuda.h.
#pragma once

#include <cstddef>
#include <string>
#include <type_traits>

#include "gpu/accelerator.h"

namespace weft::gpu::cuda {

using Status = int;  // A CUresult, in which zero is success.
using Device = int;
using Context = struct OpaqueContext*;
using DevicePointer = unsigned long long;

enum class DeviceAttribute {
  uses_host_page_tables = 100,
  flush_options = 117,
  writes_ordering = 118,
  dma_buf_supported = 124,
};
enum class PointerAttribute { context = 1, memory_type = 2, is_managed = 8, device_ordinal = 9 };
enum class MemoryType { unknown = 0, host = 1, device = 2 };
enum class RangeHandle { dma_buf = 1 };
inline constexpr unsigned long long map_through_pcie = 1;

// Who sees a NIC's writes: without a flush as the attribute `writes_ordering`, or after one as the
// argument of `flush_writes`.
enum class Scope { none = 0, owner = 100, all_devices = 200 };
enum class FlushTarget { current_context = 0 };
inline constexpr int flush_by_host = 1;  // The bit of `flush_options` that allows `flush_writes`.

// The first driver versions with each feature, written as 1000 * major + 10 * minor.
inline constexpr int flush_since = 11030;
inline constexpr int dma_buf_since = 11070;
inline constexpr int map_through_pcie_since = 12080;

// Names a function of the driver, and gives the types of its parameters.
template <class... Parameters>
struct Call {
  const char* symbol;
};

inline constexpr Call<unsigned> init{"cuInit"};
inline constexpr Call<Status, const char**> get_error_name{"cuGetErrorName"};
inline constexpr Call<int*> get_version{"cuDriverGetVersion"};
inline constexpr Call<int*> count_devices{"cuDeviceGetCount"};
inline constexpr Call<Device*, int> get_device{"cuDeviceGet"};
inline constexpr Call<int*, DeviceAttribute, Device> get_device_attribute{"cuDeviceGetAttribute"};
inline constexpr Call<Device, unsigned*, int*> get_primary_state{"cuDevicePrimaryCtxGetState"};
inline constexpr Call<Context*, Device> retain_primary{"cuDevicePrimaryCtxRetain"};
inline constexpr Call<Device> release_primary{"cuDevicePrimaryCtxRelease_v2"};
inline constexpr Call<Context> push_context{"cuCtxPushCurrent_v2"};
inline constexpr Call<Context*> pop_context{"cuCtxPopCurrent_v2"};
inline constexpr Call<unsigned, PointerAttribute*, void**, DevicePointer> get_pointer_attributes{
    "cuPointerGetAttributes"};
inline constexpr Call<void*, DevicePointer, std::size_t, RangeHandle, unsigned long long>
    get_range_handle{"cuMemGetHandleForAddressRange"};
inline constexpr Call<FlushTarget, Scope> flush_writes{"cuFlushGPUDirectRDMAWrites"};

// The calls that allocate, free, copy or synchronise would break the capture of a CUDA graph, so
// the plugin never makes them. Only the weft command and the tests do.
inline constexpr Call<DevicePointer*, std::size_t> allocate{"cuMemAlloc_v2"};
inline constexpr Call<DevicePointer> deallocate{"cuMemFree_v2"};
inline constexpr Call<DevicePointer, const void*, std::size_t> copy_to_device{"cuMemcpyHtoD_v2"};
inline constexpr Call<void*, DevicePointer, std::size_t> copy_to_host{"cuMemcpyDtoH_v2"};
inline constexpr Call<> synchronize{"cuCtxSynchronize"};

inline DevicePointer device_pointer(const void* memory) {
  return reinterpret_cast<DevicePointer>(memory);
}

class Driver {
 public:
  // Loads the driver and calls cuInit. The driver is never unloaded, because it has threads of its
  // own.
  static Expected<Driver> load();

  template <class... Parameters>
  Expected<void> operator()(Call<Parameters...> call,
                            std::type_identity_t<Parameters>... arguments) const {
    const auto function = find(call);
    if (!function) return tl::unexpected(lacks(call.symbol));
    if (const Status status = function(arguments...)) {
      return tl::unexpected(refused(call.symbol, status));
    }
    return {};
  }

 private:
  explicit Driver(void* library) : library_(library) {}

  template <class... Parameters>
  auto find(Call<Parameters...> call) const {
    return reinterpret_cast<Status (*)(Parameters...)>(address_of(call.symbol));
  }
  void* address_of(const char* symbol) const;
  static std::string lacks(const char* symbol);
  std::string refused(const char* symbol, Status status) const;

  void* library_;
};

}  // namespace weft::gpu::cuda
