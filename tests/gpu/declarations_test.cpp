// Checks Weft's own declarations of the CUDA driver API against the toolkit's cuda.h.
#include <gtest/gtest.h>

#if __has_include(<cuda.h>)
#include <cuda.h>
#endif

#include <bit>

#include "gpu/driver/state.h"

namespace weft::gpu {
namespace {

#if defined(CUDA_VERSION) && CUDA_VERSION >= 12080

// Whether Weft's type for a parameter is compatible with cuda.h's. Two values must have the same
// size. Two pointers must point to compatible types, or both to void, or to types of which one is
// opaque.
template <class Ours, class Theirs>
constexpr bool alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using A = std::remove_pointer_t<Ours>;
    using B = std::remove_pointer_t<Theirs>;
    if constexpr (requires { sizeof(A) + sizeof(B); }) return alike<A, B>();
    return std::is_void_v<A> == std::is_void_v<B>;
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>;
  }
}

template <class... Ours, class... Theirs>
void expect_call(cuda::Call<Ours...> call, const char* symbol, CUresult (*)(Theirs...)) {
  EXPECT_STREQ(call.symbol, symbol);
  EXPECT_TRUE((alike<Ours, Theirs>() && ...)) << symbol;
}

// Gives a CUDA call's current symbol as a string. EXPECT_CALL_IS passes the name through this macro
// so that cuda.h's own macro, which maps the name to the symbol, is expanded first.
#define SYMBOL(name) #name
#define EXPECT_CALL_IS(ours, theirs) \
  expect_call(cuda::ours, SYMBOL(theirs), static_cast<decltype(&(theirs))>(nullptr))
#define EXPECT_VALUE_IS(ours, theirs) EXPECT_EQ(static_cast<long>(ours), static_cast<long>(theirs))

TEST(Declarations, EachCallHasTheSymbolAndParametersOfCudaH) {
  EXPECT_CALL_IS(init, cuInit);
  EXPECT_CALL_IS(get_error_name, cuGetErrorName);
  EXPECT_CALL_IS(get_version, cuDriverGetVersion);
  EXPECT_CALL_IS(count_devices, cuDeviceGetCount);
  EXPECT_CALL_IS(get_device, cuDeviceGet);
  EXPECT_CALL_IS(get_device_attribute, cuDeviceGetAttribute);
  EXPECT_CALL_IS(get_primary_state, cuDevicePrimaryCtxGetState);
  EXPECT_CALL_IS(retain_primary, cuDevicePrimaryCtxRetain);
  EXPECT_CALL_IS(release_primary, cuDevicePrimaryCtxRelease);
  EXPECT_CALL_IS(push_context, cuCtxPushCurrent);
  EXPECT_CALL_IS(pop_context, cuCtxPopCurrent);
  EXPECT_CALL_IS(get_pointer_attributes, cuPointerGetAttributes);
  EXPECT_CALL_IS(get_range_handle, cuMemGetHandleForAddressRange);
  EXPECT_CALL_IS(flush_writes, cuFlushGPUDirectRDMAWrites);
  EXPECT_CALL_IS(launch_host_function, cuLaunchHostFunc);
  EXPECT_CALL_IS(allocate, cuMemAlloc);
  EXPECT_CALL_IS(deallocate, cuMemFree);
  EXPECT_CALL_IS(copy_to_device, cuMemcpyHtoD);
  EXPECT_CALL_IS(copy_to_host, cuMemcpyDtoH);
  EXPECT_CALL_IS(synchronize, cuCtxSynchronize);
  EXPECT_CALL_IS(get_context, cuCtxGetCurrent);
  EXPECT_CALL_IS(allocate_managed, cuMemAllocManaged);
  EXPECT_CALL_IS(reserve_addresses, cuMemAddressReserve);
  EXPECT_CALL_IS(create_physical, cuMemCreate);
  EXPECT_CALL_IS(map, cuMemMap);
  EXPECT_CALL_IS(set_access, cuMemSetAccess);
  EXPECT_CALL_IS(create_stream, cuStreamCreate);
  EXPECT_CALL_IS(begin_capture, cuStreamBeginCapture);
  EXPECT_CALL_IS(end_capture, cuStreamEndCapture);
  EXPECT_CALL_IS(destroy_graph, cuGraphDestroy);
}

TEST(Declarations, EachConstantHasTheValueOfCudaH) {
  EXPECT_VALUE_IS(cuda::DeviceAttribute::dma_buf_supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
  EXPECT_VALUE_IS(cuda::DeviceAttribute::uses_host_page_tables,
                  CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES);
  EXPECT_VALUE_IS(cuda::DeviceAttribute::flush_options,
                  CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS);
  EXPECT_VALUE_IS(cuda::DeviceAttribute::writes_ordering,
                  CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
  EXPECT_VALUE_IS(cuda::flush_by_host, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST);
  EXPECT_VALUE_IS(cuda::FlushTarget::current_context,
                  CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX);
  EXPECT_VALUE_IS(cuda::Scope::none, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE);
  EXPECT_VALUE_IS(cuda::Scope::owner, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER);
  EXPECT_VALUE_IS(cuda::Scope::owner, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
  EXPECT_VALUE_IS(cuda::Scope::all_devices, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_ALL_DEVICES);
  EXPECT_VALUE_IS(cuda::PointerAttribute::context, CU_POINTER_ATTRIBUTE_CONTEXT);
  EXPECT_VALUE_IS(cuda::PointerAttribute::memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
  EXPECT_VALUE_IS(cuda::PointerAttribute::is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED);
  EXPECT_VALUE_IS(cuda::PointerAttribute::device_ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
  EXPECT_VALUE_IS(cuda::MemoryType::device, CU_MEMORYTYPE_DEVICE);
  EXPECT_VALUE_IS(cuda::RangeHandle::dma_buf, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
  EXPECT_VALUE_IS(cuda::map_through_pcie, CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE);
  EXPECT_VALUE_IS(cuda::CaptureMode::global, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_VALUE_IS(cuda::non_blocking_stream, CU_STREAM_NON_BLOCKING);
  EXPECT_VALUE_IS(cuda::attach_globally, CU_MEM_ATTACH_GLOBAL);
  EXPECT_VALUE_IS(kInvalidValue, CUDA_ERROR_INVALID_VALUE);
  EXPECT_VALUE_IS(kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_VALUE_IS(kNoDevice, CUDA_ERROR_NO_DEVICE);
  EXPECT_VALUE_IS(kNotSupported, CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_VALUE_IS(kUnsafeInCapture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_VALUE_IS(kCaptureInvalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

  const auto properties =
      std::bit_cast<CUmemAllocationProp>(cuda::PhysicalProperties{.location{.ordinal = 5}});
  EXPECT_EQ(properties.type, CU_MEM_ALLOCATION_TYPE_PINNED);
  EXPECT_EQ(properties.location.type, CU_MEM_LOCATION_TYPE_DEVICE);
  EXPECT_EQ(properties.location.id, 5);
  EXPECT_EQ(properties.allocFlags.gpuDirectRDMACapable, 1);
  EXPECT_EQ(std::bit_cast<CUmemAccessDesc>(cuda::Access{}).flags,
            CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
}

#else

TEST(Declarations, MatchCudaH) { GTEST_SKIP() << "it needs cuda.h of 12.8 or later: --with-cuda"; }

#endif

}  // namespace
}  // namespace weft::gpu
