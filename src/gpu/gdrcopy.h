// NVIDIA's GDRCopy, loaded at run time. GDRCopy lets the CPU read and write GPU memory without
// calling CUDA. Weft needs that to apply RMA signals, because a CUDA copy could wait for the very
// kernel that is waiting for the signal. Thread-safe.
#pragma once

#include <memory>
#include <mutex>

#include "gpu/accelerator.h"

namespace weft::gpu {

class GdrCopy {
 public:
  // GDRCopy pins whole GPU pages of this size. The pages of one mapping must lie within one
  // allocation or one cuMemCreate handle.
  static constexpr std::size_t kGpuPage = 64 << 10;

  class Mapping {
   public:
    Mapping(const Mapping&) = delete;
    ~Mapping();

    // Reads the 64-bit word that is `offset` bytes into the mapped memory. The read goes over PCIe,
    // behind the NICs' earlier writes to that GPU. NCCL relies on such a read as a flush, but CUDA
    // does not document it as one.
    std::uint64_t read(std::size_t offset) const;
    // Adds `value` to the 64-bit word that is `offset` bytes into the mapped memory. The addition
    // is a read and a write under a lock, so it is atomic only with respect to other calls of `add`
    // on mappings of the same GdrCopy.
    void add(std::size_t offset, std::uint64_t value) const;

   private:
    friend GdrCopy;
    Mapping(const GdrCopy& owner, std::size_t lead, std::size_t size)
        : owner_(owner), lead_(lead), size_(size) {}

    const GdrCopy& owner_;
    // `lead_` is the number of bytes from the start of the first pinned page to the memory that was
    // given to `map`. `size_` is the size of all the pinned pages, in bytes.
    const std::size_t lead_, size_;
    unsigned long handle_ = 0;
    bool pinned_ = false;
    void* start_ = nullptr;
  };

  static Expected<std::unique_ptr<GdrCopy>> open();
  GdrCopy(const GdrCopy&) = delete;
  ~GdrCopy();

  Expected<std::unique_ptr<Mapping>> map(std::span<std::byte> on_gpu) const;

 private:
  struct Calls;
  explicit GdrCopy(const Calls& calls);

  const std::unique_ptr<const Calls> calls_;
  void* session_ = nullptr;
  mutable std::mutex pinning_, adding_;
};

}  // namespace weft::gpu
