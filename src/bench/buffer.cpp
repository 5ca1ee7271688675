#include "bench/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/format.h"

namespace weft::bench {

Buffer::Buffer(std::size_t bytes) {
  bytes = std::max(bytes, sizeof(float));
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(),
                            formatted("cannot get a buffer of {} bytes", bytes));
  }
  bytes_ = {static_cast<std::byte*>(start), bytes};
}

Buffer::~Buffer() { munmap(bytes_.data(), bytes_.size()); }

}  // namespace weft::bench
