// A page-aligned buffer in host or GPU memory. It is unmapped on destruction, so that a late access
// by the plugin faults.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "tool/bench/gpu.h"

namespace weft::bench {

class Buffer {
 public:
  // Allocates on `gpu`, or in host memory if `gpu` is null. A size of zero is rounded up, because a
  // plugin cannot be asked to register an empty buffer.
  explicit Buffer(std::size_t bytes, const Gpu* gpu = nullptr);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  // Returns the memory that is given to the plugin, which the CPU cannot touch if it is on a GPU.
  std::span<std::byte> bytes() const { return bytes_; }

  // Returns the memory through which the CPU reads and writes `part`, a range within bytes(). That
  // is a separate copy for a GPU buffer, and `part` itself for a host buffer.
  std::span<std::byte> host_view(std::span<std::byte> part) const {
    return on_host_.subspan(part.data() - bytes_.data(), part.size());
  }
  // Copies the host view of `part` to the GPU. It does nothing for a host buffer.
  void upload(std::span<std::byte> part) const {
    if (gpu_) gpu_->copy_to_device(part, host_view(part).data());
  }
  // Brings the host view of `part` up to date, and returns the view.
  std::span<std::byte> download(std::span<std::byte> part) const {
    if (gpu_) gpu_->copy_to_host(host_view(part).data(), part);
    return host_view(part);
  }

 private:
  const Gpu* gpu_;
  std::optional<Gpu::Allocation> on_gpu_;
  std::span<std::byte> on_host_, bytes_;
};

inline std::span<float> as_floats(std::span<std::byte> bytes) {
  return {reinterpret_cast<float*>(bytes.data()), bytes.size() / sizeof(float)};
}

}  // namespace weft::bench
