// A thread that repeats an attempt once a second, and exists only until the attempt has succeeded.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace weft::plugin {

// Thread-safe.
class RetryThread {
 public:
  // `attempt` returns true if it has to run again. It runs as a shutdown::ControlCall.
  RetryThread(const char* name, std::function<bool()> attempt)
      : name_(name), attempt_(std::move(attempt)) {}
  RetryThread(const RetryThread&) = delete;
  ~RetryThread() { stop(); }

  void request() noexcept;  // Has the attempt run at least once more. Never waits for it.
  void stop();              // Waits for an attempt in progress, and makes no more.

 private:
  void run();
  bool attempt_once();

  const char* const name_;
  const std::function<bool()> attempt_;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool requested_ = false, stopping_ = false;
  std::thread thread_;
};

}  // namespace weft::plugin
