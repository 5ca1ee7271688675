#include "common/lock.h"

#include <chrono>
#include <thread>

#include "common/shutdown.h"

namespace weft {

SpinLock::SpinLock() { shutdown::add(*this); }

SpinLock::~SpinLock() { shutdown::remove(*this); }

// Most calls are over within a few yields. A holder that takes longer is opening endpoints.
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
