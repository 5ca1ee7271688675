// The first GPU that the process can see, for `--memory gpu`. Every call throws on failure.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "gpu/cuda_driver.h"

namespace weft::bench {

class Gpu {
 public:
  // Loads the CUDA driver, and makes the GPU's primary context current on the calling thread. The
  // context is never released.
  Gpu();

  // GPU memory that starts on a boundary of the host's pages, and shares no page with another
  // allocation.
  class Allocation {
   public:
    Allocation(const Gpu& gpu, std::size_t size);
    Allocation(const Allocation&) = delete;
    ~Allocation();

    std::span<std::byte> bytes() const { return bytes_; }

   private:
    const Gpu& gpu_;
    gpu::cuda::DevicePointer start_ = 0;
    std::span<std::byte> bytes_;
  };

  // copy_to_device() and copy_to_host() return only when the bytes have reached their destination.
  void copy_to_device(std::span<std::byte> to, const std::byte* from) const;
  void copy_to_host(std::byte* to, std::span<const std::byte> from) const;

  bool exports_dma_buf() const { return accelerator_->exports_dma_buf(); }
  UniqueFd export_dma_buf(std::span<std::byte> pages) const;

 private:
  gpu::cuda::Driver driver_;
  std::unique_ptr<gpu::Accelerator> accelerator_;
};

// Returns the smallest range of whole host-sized pages that contains `bytes`.
std::span<std::byte> pages_around(std::span<std::byte> bytes);

}  // namespace weft::bench
