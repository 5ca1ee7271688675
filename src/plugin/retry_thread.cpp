// The loop of a RetryThread, and its starting and stopping.
#include "plugin/retry_thread.h"

#include <chrono>
#include <utility>

#include "common/own_thread.h"
#include "common/shutdown.h"

namespace weft::plugin {

void RetryThread::request() noexcept {
  const std::scoped_lock lock(mutex_);
  requested_ = true;
  if (thread_.joinable() || stopping_) return;
  try {
    thread_ = start_own_thread(name_, [this] { run(); });
  } catch (const std::exception&) {
    return;  // The process is at its limit of threads. The next request tries again.
  }
}

void RetryThread::stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  std::thread thread = std::move(thread_);
  lock.unlock();
  wake_.notify_one();
  if (thread.joinable()) thread.join();
}

void RetryThread::run() {
  constexpr std::chrono::seconds kInterval{1};
  std::unique_lock lock(mutex_);
  while (requested_ && !wake_.wait_for(lock, kInterval, [this] { return stopping_; })) {
    requested_ = false;
    lock.unlock();
    const bool again = attempt_once();
    lock.lock();
    requested_ |= again;
  }
  if (!stopping_) thread_.detach();
}

bool RetryThread::attempt_once() {
  const shutdown::ControlCall call;
  try {
    return call.admitted() && attempt_();
  } catch (const std::bad_alloc&) {
    return true;
  }
}

}  // namespace weft::plugin
