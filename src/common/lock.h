// A lock for threads that poll anyway. Releasing a SpinLock is a plain store, whereas a mutex needs
// a second atomic operation to learn whether to wake a waiter.
#pragma once

#include <atomic>

namespace weft {

class SpinLock {
 public:
  SpinLock();
  ~SpinLock();

  bool try_lock() { return !held_.exchange(true, std::memory_order_acquire); }
  // Throws shutdown::Refusal if it has to wait in a process that is exiting.
  void lock() {
    if (!try_lock()) wait();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  [[gnu::cold]] void wait();

  std::atomic<bool> held_ = false;
};

}  // namespace weft
