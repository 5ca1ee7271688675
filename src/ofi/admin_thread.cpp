// The loop of an admin thread, and the rule by which its job counts as stalled.
#include "ofi/admin_thread.h"

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <fstream>
#include <mutex>
#include <thread>

#include "common/format.h"
#include "common/own_thread.h"
#include "common/shutdown.h"
#include "common/thread_id.h"
#include "ofi/fid.h"

namespace weft::ofi {
namespace {

// A wait is counted in slices, so that a time for which the whole process was stopped counts as one
// slice only.
constexpr std::chrono::milliseconds kSlice{10};
constexpr std::chrono::seconds kIdleLifetime{1};

std::atomic<unsigned> jobs_running;

// Whether a thread is running or waiting for a CPU, and therefore is not waiting for a NIC.
bool is_runnable(pid_t thread) {
  if (thread == 0) return true;
  std::string status;
  std::getline(std::ifstream(formatted("/proc/self/task/{}/stat", thread)), status);
  return status.find(") R ") != std::string::npos;
}

}  // namespace

struct AdminThread::State {
  // Runs the first job with the mutex released. The job stays in `jobs` until it has ended.
  void run_first(std::unique_lock<std::mutex>& lock) {
    std::function<void()> job = std::exchange(jobs.front(), nullptr);
    lock.unlock();
    ++jobs_running;
    job();
    job = nullptr;
    --jobs_running;
    lock.lock();
    jobs.pop_front();
    waited = {};
    if (std::exchange(stalled, false)) --*stalled_jobs;
    changed.notify_all();
  }

  StalledJobs stalled_jobs;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> jobs;
  std::thread thread;
  // False if no thread will take the queued jobs. Whoever waits for them then runs them.
  bool served = false;
  bool stopping = false;
  pid_t thread_id = 0;
  Duration waited{};     // How long the first job has been waited for since it last made progress.
  bool stalled = false;  // True if the first job is counted in `stalled_jobs`.
};

thread_local AdminThread::State* AdminThread::current_ = nullptr;

AdminThread::AdminThread(StalledJobs stalled_jobs) : state_(std::make_shared<State>()) {
  state_->stalled_jobs = std::move(stalled_jobs);
}

AdminThread::~AdminThread() {
  std::unique_lock lock(state_->mutex);
  state_->stopping = true;
  const bool busy = !state_->jobs.empty();
  std::thread thread = std::move(state_->thread);
  lock.unlock();
  state_->changed.notify_all();
  if (thread.joinable()) busy ? thread.detach() : thread.join();
}

void AdminThread::start(std::function<void()> job) {
  std::unique_lock lock(state_->mutex);
  state_->jobs.push_back(std::move(job));
  if (state_->served) {
    lock.unlock();
    state_->changed.notify_all();
    return;
  }
  try {
    state_->thread = start_own_thread("weft-admin", [state = state_] { serve(state); });
    state_->served = true;
  } catch (const std::system_error&) {
    // The process is at its limit of threads, so the caller has to risk a stall.
    while (!state_->jobs.empty() && state_->jobs.front()) state_->run_first(lock);
  }
}

void AdminThread::serve(const std::shared_ptr<State>& state) {
  current_ = state.get();
  std::unique_lock lock(state->mutex);
  state->thread_id = this_thread_id();
  for (;;) {
    state->changed.wait_for(lock, kIdleLifetime,
                            [&] { return state->stopping || !state->jobs.empty(); });
    if (state->jobs.empty() || !state->jobs.front()) break;
    const shutdown::ControlCall call;
    if (!call.admitted()) {
      leak(state);  // Destroying the jobs would close libfabric's objects.
      break;
    }
    state->run_first(lock);
  }
  if (state->thread.joinable()) state->thread.detach();
  state->served = false;
  state->thread_id = 0;
  state->changed.notify_all();
}

bool AdminThread::idle() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->jobs.empty();
}

bool AdminThread::wait_for(Duration time) {
  State& state = *state_;
  std::unique_lock lock(state.mutex);
  const auto unattended = [&] {
    return !state.jobs.empty() && !state.served && state.jobs.front();
  };
  state.changed.wait_for(lock, time, [&] { return state.jobs.empty() || unattended(); });
  // A process that is exiting lets the thread start no job, but it does wait for our caller.
  while (unattended()) state.run_first(lock);
  return state.jobs.empty();
}

void AdminThread::await(std::span<AdminThread* const> threads, Duration patience) {
  for (AdminThread* awaited : threads) {
    while (awaited && *awaited->state_->stalled_jobs == 0 && !awaited->wait_for(kSlice)) {
      for (AdminThread* thread : threads) {
        if (thread) thread->count_slice(patience);
      }
    }
  }
}

void AdminThread::count_slice(Duration patience) {
  State& state = *state_;
  const std::scoped_lock lock(state.mutex);
  if (state.jobs.empty() || state.stalled) return;
  // A runnable job's time still counts a little, because the job may be spinning on a lock that a
  // stalled call holds.
  state.waited += is_runnable(state.thread_id) ? kSlice / 10 : kSlice;
  state.stalled = state.waited >= patience;
  if (state.stalled) ++*state.stalled_jobs;
}

void AdminThread::note_progress() {
  if (!current_) return;
  const std::scoped_lock lock(current_->mutex);
  current_->waited = {};
}

void await_stalled_jobs() {
  constexpr std::chrono::seconds kLongerThanTheDriverWaits{40};
  if (!shutdown::has_finished()) return;
  for (Duration waited{}; jobs_running > 0 && waited < kLongerThanTheDriverWaits; waited += kSlice)
    std::this_thread::sleep_for(kSlice);
}

}  // namespace weft::ofi
