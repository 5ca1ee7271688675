// Allocates and frees the benchmark's buffers.
#include "tool/bench/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "common/format.h"

namespace weft::bench {

Buffer::Buffer(std::size_t bytes, const Gpu* gpu) : gpu_(gpu) {
  bytes = std::max(bytes, sizeof(float));
  if (gpu) on_gpu_.emplace(*gpu, bytes);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(),
                            formatted("cannot get a buffer of {} bytes", bytes));
  }
  on_host_ = {static_cast<std::byte*>(start), bytes};
  bytes_ = gpu ? on_gpu_->bytes() : on_host_;
}

Buffer::~Buffer() { munmap(on_host_.data(), on_host_.size()); }

}  // namespace weft::bench
