// Uses a GPU as an application does, on the real driver or the stand-in. Failures throw.
#pragma once

#include <span>
#include <stdexcept>
#include <vector>

#include "gpu/calls.h"

namespace weft::gpu {

namespace cuda = gpu::cuda;

template <class T>
T must(gpu::Answer<T> answer) {
  if (!answer) throw std::runtime_error(answer.error());
  if constexpr (!std::is_void_v<T>) return std::move(*answer);
}

// It works on the last GPU, so that an ordinal left at 0 shows. What it holds lasts as long as
// the process.
class Application {
 public:
  Application();  // Makes that GPU's context current on this thread.

  const cuda::Driver& driver() const { return driver_; }
  int gpu() const { return gpu_; }

  std::span<std::byte> allocate(std::size_t size) const;  // As cudaMalloc does.
  // As NCCL does, with cuMemCreate. Each handle has that many granules.
  std::span<std::byte> map(std::size_t granules, std::size_t handles = 1) const;
  std::span<std::byte> allocate_managed(std::size_t size) const;
  void free(std::span<std::byte> allocated) const;

  void write(std::span<std::byte> to, std::span<const std::byte> from) const;
  std::vector<std::byte> read(std::span<const std::byte> from) const;

  void begin_capture();
  bool end_capture();  // Whether it stayed valid.

 private:
  cuda::Driver driver_;
  int gpu_ = 0;
  cuda::Stream stream_ = nullptr;
};

}  // namespace weft::gpu
