// Runs calls that need a NIC's admin queue on another thread, so that the caller can stop waiting.
// An EFA NIC that has stopped answering holds such a call in the kernel for 30 s.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <span>

#include "common/deadline.h"

namespace weft::ofi {

// How long a NIC may leave an admin command unanswered before it counts as stalled. A worker's
// peers get no answers while it waits, so only set-up and teardown can afford the longer time.
inline constexpr std::chrono::milliseconds kWorkerPatience{200};
inline constexpr std::chrono::milliseconds kSetUpPatience{1000};

// The number of jobs on one NIC that have been found stalled and have not ended.
using StalledJobs = std::shared_ptr<std::atomic<unsigned>>;

// Runs jobs in order. The thread exists only while it has had a job recently. Thread-safe.
class AdminThread {
 public:
  explicit AdminThread(StalledJobs stalled_jobs);
  AdminThread(const AdminThread&) = delete;
  ~AdminThread();  // Does not wait for unfinished jobs, which go on.

  // Queues a job, which must not throw, and must own everything that it uses.
  void start(std::function<void()> job);
  bool idle() const;
  bool wait_for(Duration time);  // True if the thread has become idle.

  // Waits until each of the threads is idle, or its NIC counts as stalled. Null entries are
  // skipped.
  static void await(std::span<AdminThread* const> threads, Duration patience);
  // Tells whoever waits for the calling job that the NIC has answered a command. A job that makes
  // many commands calls this function between them.
  static void note_progress();

 private:
  struct State;
  static void serve(const std::shared_ptr<State>& state);
  void count_slice(Duration patience);

  static thread_local State* current_;
  const std::shared_ptr<State> state_;
};

// After the shutdown, waits for the jobs that a NIC still holds, because libfabric's destructor
// would free what they go on to use. The kernel would not let the process end before them anyway.
void await_stalled_jobs();

}  // namespace weft::ofi
