// Declares, by number, the libfabric features that are newer than 1.17. A plugin that is built with
// the headers of any release from 1.17 on can then use those features, and still loads with any
// library from 1.17 on.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

// These three functions are bound to their FABRIC_1.3 symbol versions, which every later library
// keeps, so that a plugin built with a new libfabric still loads with an old one. This is safe
// because Weft uses no field of fi_info that was added after that version.
__asm__(".symver fi_getinfo, fi_getinfo@FABRIC_1.3");
__asm__(".symver fi_dupinfo, fi_dupinfo@FABRIC_1.3");
__asm__(".symver fi_freeinfo, fi_freeinfo@FABRIC_1.3");

namespace weft::ofi {

inline constexpr std::uint32_t kDmaBufApi = FI_VERSION(1, 20);

// The API version to pass to fi_getinfo: the library's own, but at most 1.20, which is the first
// with dma-buf. Weft does not simply ask for 1.17, because with a version below 1.18 the efa
// provider emulates RDMA on p4d and p5 instances.
inline std::uint32_t api_version() { return std::min(fi_version(), kDmaBufApi); }

// Pads a libfabric struct with zeros. A newer library may read or write fields that the headers of
// this build do not have.
template <class Old>
struct Padded {
  Old fields{};
  std::array<std::uint64_t, 8> room{};
};

inline constexpr auto kControlUnified = static_cast<fi_progress>(FI_PROGRESS_MANUAL + 1);

inline constexpr std::uint64_t kMrDmaBuf = 1ULL << 40;
struct MrDmaBuf {
  int fd;
  std::uint64_t offset;
  std::size_t len;
  std::uintptr_t base_addr;
};

enum Option : int {
  kCudaApiPermitted = FI_OPT_FI_HMEM_P2P + 2,
  kSharedMemoryPermitted,
  kMaxMsgSize,
  kEfaEmulatedRead = FI_OPT_EFA_RNR_RETRY + 1,
  kEfaEmulatedWrite,
  kEfaSendsInOrder = FI_OPT_EFA_RNR_RETRY + 5,
  kEfaWritesInOrder,
};

#if FI_MAJOR_VERSION > 1 || FI_MINOR_VERSION >= 22
static_assert(kMrDmaBuf == FI_MR_DMABUF && sizeof(MrDmaBuf) == sizeof(fi_mr_dmabuf) &&
              offsetof(MrDmaBuf, offset) == offsetof(fi_mr_dmabuf, offset) &&
              offsetof(MrDmaBuf, len) == offsetof(fi_mr_dmabuf, len) &&
              offsetof(fi_mr_attr, dmabuf) == offsetof(fi_mr_attr, mr_iov));
static_assert(kControlUnified == FI_PROGRESS_CONTROL_UNIFIED);
static_assert(+kCudaApiPermitted == +FI_OPT_CUDA_API_PERMITTED &&
              +kSharedMemoryPermitted == +FI_OPT_SHARED_MEMORY_PERMITTED &&
              +kMaxMsgSize == +FI_OPT_MAX_MSG_SIZE &&
              +kEfaEmulatedRead == +FI_OPT_EFA_EMULATED_READ &&
              +kEfaEmulatedWrite == +FI_OPT_EFA_EMULATED_WRITE &&
              +kEfaSendsInOrder == +FI_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES &&
              +kEfaWritesInOrder == +FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES);
#endif

}  // namespace weft::ofi
