// Decides whether the NICs can reach GPU memory, registers such memory by dma-buf or by peer
// memory, and flushes it when a NIC cannot. Thread-safe.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "gpu/accelerator.h"
#include "ofi/region.h"

namespace weft::ofi {

// What NCCL says about the memory that it asks Weft to register.
struct MemoryKind {
  bool on_gpu = false;
  std::optional<DmaBuf> dma_buf{};
};

inline constexpr const char* kGetGpuDirect =
    "give the container NVIDIA's driver, use a libfabric built with CUDA (as AWS's EFA installer "
    "has), and check that the kernel has dma-buf or efa_nv_peermem";

class GpuAccess {
 public:
  // Finds out whether GPUDirect and dma-buf can be used. `nic` is an EFA NIC if any device has one,
  // and `dma_buf_allowed` is WEFT_DMABUF. Logs a warning if the NIC has the RDMA that GPUDirect
  // needs, but the GPU's driver or libfabric's support for GPU memory is missing, unless the
  // instance type has no GPUDirect in any case.
  GpuAccess(const Nic& nic, bool dma_buf_allowed);

  bool reaches(const Nic& nic) const { return accelerator_ && nic.mode.reaches_gpu; }
  bool takes_dma_buf(const Nic& nic) const { return reaches(nic) && no_dma_buf_.empty(); }
  // Describes the state of GPUDirect for the start-up log line.
  std::string describe(const Nic& nic) const;

  // Registers GPU memory. If the caller gave a dma-buf, this function tries that first and then
  // peer memory. Otherwise it tries peer memory first, and then a dma-buf that it exports itself.
  // Throws SetupError if both ways fail.
  std::shared_ptr<const Region> register_memory(std::span<const Domain> domains,
                                                std::span<std::byte> bytes,
                                                std::optional<DmaBuf> dma_buf) const;

  // Makes everything that any NIC has written to the GPU that holds `memory` visible to that GPU,
  // through the GPU's driver and without a NIC. Any thread may call this, under any lock. False if
  // the driver offers no way, and the first such call logs why.
  bool flush(const engine::Memory& memory) const noexcept;
  // The GPU's driver, or null if no NIC reaches GPU memory.
  const gpu::Accelerator* accelerator() const { return accelerator_.get(); }

 private:
  using Attempt = gpu::Expected<std::shared_ptr<const Region>>;
  Attempt by_dma_buf(std::span<const Domain> domains, std::span<std::byte> bytes,
                     GpuPlace place) const;

  std::unique_ptr<gpu::Accelerator> accelerator_;
  std::string no_direct_path_;  // Why GPUDirect cannot be used on EFA. Empty if it can.
  // Why dma-buf cannot be used. Empty if it can.
  std::string no_dma_buf_;
  // Set once a registration has fallen back from dma-buf to peer memory, or the reverse, so that
  // only the first such fallback is logged.
  mutable std::atomic_flag fell_back_;
  mutable std::atomic_flag flush_refused_;  // Set once a flush has failed and logged its cause.
};

}  // namespace weft::ofi
