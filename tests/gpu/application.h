// Uses a GPU as an application does, on the real CUDA driver or the stand-in. Every failure throws.
#pragma once

#include <functional>
#include <span>
#include <stdexcept>
#include <vector>

#include "gpu/calls.h"

namespace weft::gpu {

// Returns the value of a successful call, and throws the error of a failed one.
template <class T>
T must(gpu::Expected<T> answer) {
  if (!answer) throw std::runtime_error(answer.error());
  if constexpr (!std::is_void_v<T>) return std::move(*answer);
}

// An application that uses the last GPU, so that a test fails if the code under test assumes
// ordinal 0. The application's context and memory last as long as the process.
class Application {
 public:
  Application();  // Makes the last GPU's primary context current on the calling thread.

  const cuda::Driver& driver() const { return driver_; }
  int gpu() const { return gpu_; }

  // Allocates device memory as cudaMalloc does.
  std::span<std::byte> allocate(std::size_t size) const;
  // Allocates device memory as NCCL does, with the cuMem calls. The memory consists of `handles`
  // allocations from cuMemCreate, which are mapped at consecutive addresses. Each has `granules`
  // times cuda::granule bytes.
  std::span<std::byte> map(std::size_t granules, std::size_t handles = 1) const;
  std::span<std::byte> allocate_managed(std::size_t size) const;
  void free(std::span<std::byte> allocated) const;

  void write(std::span<std::byte> to, std::span<const std::byte> from) const;
  std::vector<std::byte> read(std::span<const std::byte> from) const;

  // Runs `work` while the application's stream is busy with something that waits for `work` to end,
  // as a kernel of NCCL's waits for the proxy thread. False if the stream gave up waiting.
  bool while_stream_is_busy(const std::function<void()>& work) const;

  void begin_capture();
  bool end_capture();  // Ends the graph capture, and returns whether the capture stayed valid.

 private:
  cuda::Driver driver_;
  int gpu_ = 0;
  cuda::Stream stream_ = nullptr;
};

}  // namespace weft::gpu
