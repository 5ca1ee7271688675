// Declares the CUDA driver calls that only an application makes. The tests need them, but Weft does
// not.
#pragma once

#include <array>
#include <cstdint>

#include "gpu/cuda_driver.h"

namespace weft::gpu::cuda {

using Stream = struct OpaqueStream*;
using Graph = struct OpaqueGraph*;
using Physical = unsigned long long;
using Flags = unsigned long long;

enum class CaptureMode { global = 0 };
inline constexpr unsigned non_blocking_stream = 1;
inline constexpr unsigned attach_globally = 1;

// A size that is a multiple of cuMemCreate's granularity on every GPU so far.
inline constexpr std::size_t granule = std::size_t{2} << 20;

struct Location {
  int type = 1;  // CU_MEM_LOCATION_TYPE_DEVICE.
  int ordinal = 0;
  bool operator==(const Location&) const = default;
};

struct PhysicalProperties {
  int type = 1;  // CU_MEM_ALLOCATION_TYPE_PINNED.
  int shareable_as = 0;
  Location location;
  void* windows_only = nullptr;
  std::uint8_t compression = 0;
  std::uint8_t rdma_capable = 1;
  std::array<std::uint8_t, 6> reserved{};
  bool operator==(const PhysicalProperties&) const = default;
};

struct Access {
  Location location;
  int flags = 3;  // CU_MEM_ACCESS_FLAGS_PROT_READWRITE.
  bool operator==(const Access&) const = default;
};

inline constexpr Call<Context*> get_context{"cuCtxGetCurrent"};
inline constexpr Call<DevicePointer*, std::size_t, unsigned> allocate_managed{"cuMemAllocManaged"};
inline constexpr Call<DevicePointer*, std::size_t, std::size_t, DevicePointer, Flags>
    reserve_addresses{"cuMemAddressReserve"};
inline constexpr Call<Physical*, std::size_t, const PhysicalProperties*, Flags> create_physical{
    "cuMemCreate"};
inline constexpr Call<DevicePointer, std::size_t, std::size_t, Physical, Flags> map{"cuMemMap"};
inline constexpr Call<DevicePointer, std::size_t, const Access*, std::size_t> set_access{
    "cuMemSetAccess"};
inline constexpr Call<Stream*, unsigned> create_stream{"cuStreamCreate"};
inline constexpr Call<Stream, CaptureMode> begin_capture{"cuStreamBeginCapture_v2"};
inline constexpr Call<Stream, Graph*> end_capture{"cuStreamEndCapture"};
inline constexpr Call<Stream, void (*)(void*), void*> launch_host_function{"cuLaunchHostFunc"};
inline constexpr Call<Graph> destroy_graph{"cuGraphDestroy"};

}  // namespace weft::gpu::cuda
