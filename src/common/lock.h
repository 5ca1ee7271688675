// The lock that guards a worker. A waiter polls the lock rather than being woken, which suits
// NCCL's threads because they poll for completions anyway. Releasing a SpinLock is therefore a
// plain store, whereas a mutex needs a second atomic operation to learn whether to wake a waiter.
#pragma once

#include <atomic>

namespace weft {

class SpinLock {
 public:
  SpinLock();
  ~SpinLock();

  bool try_lock() { return !held_.exchange(true, std::memory_order_acquire); }
  // Takes the lock. If the lock is held and the process's shutdown has begun to take the locks,
  // this function throws shutdown::Refusal in a data-path call, and never returns in another
  // thread's set-up or teardown call.
  void lock() {
    if (!try_lock()) wait();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  [[gnu::cold]] void wait();

  std::atomic<bool> held_ = false;
};

}  // namespace weft
