// NVIDIA's GDRCopy, loaded at run time. It lets the CPU read and write GPU memory with no call to
// CUDA, which could wait for the very kernel that awaits a signal. Thread-safe.
#pragma once

#include <memory>
#include <mutex>

#include "gpu/accelerator.h"

namespace weft::gpu {

class GdrCopy {
 public:
  // What is pinned is whole pages of the GPU's, which lie in one allocation or cuMemCreate handle.
  static constexpr std::size_t kGpuPage = 64 << 10;

  class Mapping {
   public:
    Mapping(const Mapping&) = delete;
    ~Mapping();

    // A read also pushes through what NICs have written to that GPU.
    std::uint64_t read(std::size_t offset) const;
    // Atomic among this process's calls, and no others.
    void add(std::size_t offset, std::uint64_t value) const;

   private:
    friend GdrCopy;
    Mapping(const GdrCopy& owner, std::size_t lead, std::size_t size)
        : owner_(owner), lead_(lead), size_(size) {}

    const GdrCopy& owner_;
    const std::size_t lead_, size_;
    unsigned long handle_ = 0;
    bool pinned_ = false;
    void* start_ = nullptr;
  };

  static Answer<std::unique_ptr<GdrCopy>> open();
  GdrCopy(const GdrCopy&) = delete;
  ~GdrCopy();

  Answer<std::unique_ptr<Mapping>> map(std::span<std::byte> on_gpu) const;

 private:
  struct Calls;
  explicit GdrCopy(const Calls& calls);

  const std::unique_ptr<const Calls> calls_;
  void* session_ = nullptr;
  mutable std::mutex pinning_, adding_;
};

}  // namespace weft::gpu
