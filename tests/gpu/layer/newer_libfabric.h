// Declares what the layer needs from versions of libfabric after 1.17. Weft has its own
// declarations in src/ofi. The two are kept separate so that a mistake in Weft's makes a test fail.
#pragma once

#include <cstddef>
#include <cstdint>

namespace weft::gpu {

inline constexpr int kCudaApiPermitted = 10;  // FI_OPT_CUDA_API_PERMITTED, from API 1.18.
// FI_MR_DMABUF, from API 1.20.
inline constexpr std::uint64_t kDmaBufFlag = std::uint64_t{1} << 40;

// The layout of fi_mr_dmabuf.
struct DmaBuf {
  int descriptor;
  std::uint64_t offset;
  std::size_t size;
  void* base;
};

}  // namespace weft::gpu
