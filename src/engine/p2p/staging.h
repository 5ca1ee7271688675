// Registered buffers for copies of small messages. A send that is written from such a copy can be
// reported as done at once, because its caller's buffer is no longer needed.
#pragma once

#include <array>
#include <cassert>

#include "engine/transport.h"

namespace weft::engine {

class Staging {
 public:
  static constexpr std::size_t kLargest = 16 << 10;

  // No buffer is ever free unless this is called, and the memory can be registered.
  void allocate(Endpoints& endpoints) {
    memory_ = endpoints.try_allocate(kBuffers * kLargest, MemoryUse::sending);
    for (; memory_ && count_ < kBuffers; ++count_)
      free_[count_] = &memory_->bytes[count_ * kLargest];
  }

  // True if a buffer is free, and is registered on all these rails.
  bool can_take(RailMask rails) const { return count_ > 0 && (rails & ~memory_->rails) == 0; }
  const Memory& memory() const { return *memory_; }

  std::byte* take() {
    assert(count_ > 0);
    return free_[--count_];
  }
  void give_back(std::byte* buffer) { free_[count_++] = buffer; }

 private:
  static constexpr unsigned kBuffers = 128;

  const Memory* memory_ = nullptr;
  unsigned count_ = 0;  // How many buffers are free.
  std::array<std::byte*, kBuffers> free_{};
};

}  // namespace weft::engine
