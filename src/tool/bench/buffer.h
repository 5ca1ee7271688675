// Page-aligned memory, unmapped on destruction so that a late access faults.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "tool/bench/gpu.h"

namespace weft::bench {

class Buffer {
 public:
  // On the GPU, if there is one. Never empty: a plugin cannot be asked to register nothing.
  explicit Buffer(std::size_t bytes, const Gpu* gpu = nullptr);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  // What a plugin is given.
  std::span<std::byte> bytes() const { return bytes_; }

  // The CPU reaches a part of bytes() through a copy, which for host memory is the part itself.
  std::span<std::byte> host_view(std::span<std::byte> part) const {
    return on_host_.subspan(part.data() - bytes_.data(), part.size());
  }
  void upload(std::span<std::byte> part) const {
    if (gpu_) gpu_->copy_to_device(part, host_view(part).data());
  }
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
