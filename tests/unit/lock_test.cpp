// Tests SpinLock's mutual exclusion.
#include "common/lock.h"

#include <gtest/gtest.h>

#include <chrono>
#include <mutex>
#include <thread>
#include <vector>

namespace weft {
namespace {

TEST(SpinLock, CannotBeTakenTwice) {
  SpinLock lock;
  ASSERT_TRUE(lock.try_lock());
  EXPECT_FALSE(lock.try_lock());
  lock.unlock();
  EXPECT_TRUE(lock.try_lock());
}

TEST(SpinLock, LosesNoUpdateThoughItsHoldersSleep) {
  constexpr int kThreads = 4, kUpdates = 20'000;
  SpinLock lock;
  int total = 0;
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int update = 0; update < kUpdates; ++update) {
        const std::scoped_lock held(lock);
        const int seen = total;
        if (update % 1000 == 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
        total = seen + 1;
      }
    });
  }
  threads.clear();
  EXPECT_EQ(total, kThreads * kUpdates);
}

}  // namespace
}  // namespace weft
