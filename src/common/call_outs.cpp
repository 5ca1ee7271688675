// The queue of call-outs, and the rules for which thread runs them.
#include "common/call_outs.h"

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <utility>

#include "common/format.h"
#include "common/log.h"
#include "common/own_thread.h"

namespace weft::call_outs {

// True from when a call-out is queued until every queued call-out has finished running. It is
// written under Queue::mutex, and read without it so that a call with nothing to run takes no lock.
std::atomic<bool> detail::unfinished = false;

namespace {

constexpr std::size_t kQueueLimit = 4096;
// Between two of its calls of run_all, each thread may queue this many call-outs even when the
// queue is full. The warning that explains an error is then not lost when the backstop thread's log
// lines have filled the queue.
constexpr std::uint64_t kAllowancePerThread = 64;

struct Queue {
  std::mutex mutex;  // Guards the fields below. Never held while a call-out runs.
  std::condition_variable emptied;
  std::deque<std::function<void()>> waiting;
  // The number of call-outs that were dropped because the queue was full, and that no warning has
  // reported yet.
  std::uint64_t dropped = 0;
  // True while some thread is running call-outs. Only one does so at a time, which keeps them in
  // order.
  bool has_runner = false;
};

// The queue is never destroyed, because NCCL's threads may still call Weft while the process exits.
Queue& queue() {
  static Queue& instance = *new Queue;
  return instance;
}

std::atomic<unsigned> deferrals = 0;
// The number of call-outs that this thread has submitted to the queue since it last called run_all.
thread_local std::uint64_t submitted = 0;
thread_local bool is_runner = false;

// Runs call-outs until none is left. `lock` holds Queue::mutex, and `has_runner` must already have
// been set for the calling thread.
void run_until_empty(std::unique_lock<std::mutex>& lock) noexcept {
  Queue& shared = queue();
  is_runner = true;
  while (!shared.waiting.empty()) {
    const std::function<void()> work = std::move(shared.waiting.front());
    shared.waiting.pop_front();
    const std::uint64_t dropped = shared.waiting.empty() ? std::exchange(shared.dropped, 0) : 0;
    lock.unlock();
    try {
      work();
      if (dropped > 0) {
        log(Severity::warning,
            formatted("dropped {} log lines while NCCL's logger was not keeping up. Remedy: check "
                      "whatever reads this process's output",
                      dropped));
      }
    } catch (const std::bad_alloc&) {
      log(Severity::warning, "had no memory for a log line. Remedy: raise the job's memory limit");
    }
    lock.lock();
  }
  is_runner = shared.has_runner = false;
  detail::unfinished = false;
  shared.emptied.notify_all();
}

}  // namespace

Deferral::Deferral() { ++deferrals; }
Deferral::~Deferral() { --deferrals; }

bool must_wait() { return !is_runner && (deferrals > 0 || detail::unfinished); }

void submit(std::function<void()> work) {
  if (!must_wait()) return work();
  Queue& shared = queue();
  const std::scoped_lock lock(shared.mutex);
  if (++submitted > kAllowancePerThread && shared.waiting.size() >= kQueueLimit) {
    ++shared.dropped;
    return;
  }
  shared.waiting.push_back(std::move(work));
  detail::unfinished = true;
}

void run_all() noexcept {
  if (is_runner) return;
  submitted = 0;
  if (!detail::unfinished) return;
  Queue& shared = queue();
  std::unique_lock lock(shared.mutex);
  shared.emptied.wait(lock, [&] { return !shared.has_runner; });
  shared.has_runner = true;
  run_until_empty(lock);
}

void run_in_background() noexcept {
  if (!detail::unfinished) return;
  Queue& shared = queue();
  const std::scoped_lock lock(shared.mutex);
  if (shared.has_runner || shared.waiting.empty()) return;
  try {
    start_own_thread("weft-log", [] {
      std::unique_lock runners_lock(queue().mutex);
      run_until_empty(runners_lock);
    }).detach();
    shared.has_runner = true;
  } catch (const std::exception&) {
    // No thread could be started, usually because the process is at its limit of threads. The
    // call-outs stay queued for the next call of run_in_background or run_all.
    return;
  }
}

void detail::run_if_this_thread_submitted() noexcept {
  if (submitted > 0) run_all();
}

}  // namespace weft::call_outs
