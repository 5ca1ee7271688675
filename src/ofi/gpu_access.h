// Whether NICs can reach GPU memory, and the two ways of registering it. Thread-safe.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "gpu/accelerator.h"
#include "ofi/region.h"

namespace weft::ofi {

// How NCCL describes memory to be registered.
struct MemoryKind {
  bool on_gpu = false;
  std::optional<DmaBuf> dma_buf{};
};

inline constexpr const char* kGetGpuDirect =
    "give the container NVIDIA's driver, use a libfabric built with CUDA (as AWS's EFA installer "
    "has), and check that the kernel has dma-buf or efa_nv_peermem";

class GpuAccess {
 public:
  // `nic` is the best of those in use. Warns if the direct path should be there, and is not.
  GpuAccess(const Nic& nic, bool dma_buf_allowed);

  bool reaches(const Nic& nic) const { return accelerator_ && nic.mode.reaches_gpu; }
  bool takes_dma_buf(const Nic& nic) const { return reaches(nic) && no_dma_buf_.empty(); }
  std::string describe(const Nic& nic) const;  // For the start-up line.

  // Tries the way that the caller chose, then the other. Throws SetupError.
  std::shared_ptr<const Region> register_memory(std::span<const Domain> domains,
                                                std::span<std::byte> bytes,
                                                std::optional<DmaBuf> dma_buf) const;

 private:
  using Attempt = gpu::Answer<std::shared_ptr<const Region>>;
  Attempt by_dma_buf(std::span<const Domain> domains, std::span<std::byte> bytes,
                     GpuPlace place) const;

  std::unique_ptr<gpu::Accelerator> accelerator_;
  std::string no_direct_path_;  // Each lists all that is missing.
  std::string no_dma_buf_;
  mutable std::atomic_flag fell_back_;
};

}  // namespace weft::ofi
