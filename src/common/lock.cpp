// The slow path of SpinLock, and the registration of each lock for shutdown.
#include "common/lock.h"

#include <chrono>
#include <thread>

#include "common/shutdown.h"

namespace weft {

SpinLock::SpinLock() { shutdown::add(*this); }

SpinLock::~SpinLock() { shutdown::remove(*this); }

// Waits for the lock and takes it. The waiter yields at first, because most holders release the
// lock within a few yields. A holder that takes longer is probably opening endpoints, which is
// slow, so the waiter then sleeps between tries.
void SpinLock::wait() {
  constexpr int kYields = 64;
  constexpr std::chrono::microseconds kNap{20};
  for (int yields = 0; held_.load(std::memory_order_relaxed) || !try_lock();) {
    shutdown::leave_if_locks_are_taken();
    if (yields == kYields) {
      std::this_thread::sleep_for(kNap);
    } else {
      ++yields;
      std::this_thread::yield();
    }
  }
}

}  // namespace weft
