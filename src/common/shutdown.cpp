// The stages in which an exiting process stops its threads' use of libfabric.
#include "common/shutdown.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <set>
#include <thread>

#include "common/spin_wait.h"

namespace weft::shutdown {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// The time limits of the three waits in `run`: for set-up and teardown calls to return, for the
// workers' locks, and for those calls once more. A limit is reached only if a call is waiting for a
// late peer, is stuck in the application's logger, or was interrupted by a signal handler that
// called exit.
constexpr auto kWaitBeforeTakingLocks = 1s;
constexpr auto kWaitForLocks = 2s;
constexpr auto kWaitAfterTakingLocks = 10s;

// How long after the shutdown has finished a refused call returns its error to NCCL. Most processes
// have ended by then, so the application does not see the error and abort over it.
constexpr auto kDelayOfRefusals = 3s;

enum class Stage { running, refusing_control_calls, taking_locks, finished };

std::atomic<Stage> stage = Stage::running;
std::atomic<pid_t> armed_process;
constinit std::atomic<Clock::time_point> finished_at{Clock::time_point::min()};
// The number of set-up and teardown calls that have been admitted and have not returned.
// `control_calls` counts those of all threads, and `own_control_calls` those of the calling thread.
std::atomic<int> control_calls;
thread_local int own_control_calls = 0;
thread_local bool is_exiting_thread = false;

constinit std::mutex locks_mutex;
std::set<SpinLock*>& locks() {
  static auto& all = *new std::set<SpinLock*>;
  return all;
}

void wait_for_control_calls(Clock::duration timeout) {
  spin_until(Clock::now() + timeout, [] { return control_calls == own_control_calls; });
}

void take_locks() {
  const std::scoped_lock guard(locks_mutex);
  const Clock::time_point deadline = Clock::now() + kWaitForLocks;
  for (SpinLock* lock : locks()) spin_until(deadline, [&] { return lock->try_lock(); });
}

}  // namespace

ControlCall::ControlCall() {
  // The call is counted before `stage` is read, so that either the shutdown sees this call or this
  // call sees the shutdown.
  ++control_calls;
  admitted_ = stage == Stage::running;
  admitted_ ? ++own_control_calls : --control_calls;
}

ControlCall::~ControlCall() {
  if (!admitted_) return;
  --own_control_calls;
  --control_calls;
}

void await_finish() {
  while (!is_exiting_thread && !has_finished()) std::this_thread::sleep_for(10ms);
}

void refuse() {
  if (is_exiting_thread) throw Refusal();
  await_finish();
  std::this_thread::sleep_until(finished_at.load() + kDelayOfRefusals);
  throw Refusal();
}

void arm() { armed_process = getpid(); }

void run() {
  if (armed_process != getpid()) return;
  is_exiting_thread = true;
  stage = Stage::refusing_control_calls;
  wait_for_control_calls(kWaitBeforeTakingLocks);
  stage = Stage::taking_locks;
  take_locks();
  wait_for_control_calls(kWaitAfterTakingLocks);
  finished_at = Clock::now();
  stage = Stage::finished;
}

bool has_finished() { return stage == Stage::finished; }

void add(SpinLock& lock) {
  const std::scoped_lock guard(locks_mutex);
  locks().insert(&lock);
}

void remove(SpinLock& lock) {
  const std::scoped_lock guard(locks_mutex);
  locks().erase(&lock);
}

void leave_if_locks_are_taken() {
  if (stage < Stage::taking_locks) return;
  if (own_control_calls == 0 || is_exiting_thread) refuse();
  // This thread is in a set-up or teardown call, which cannot be ended by an exception because its
  // destructors would close libfabric's objects. The thread removes its calls from the count
  // instead, so that the shutdown does not wait for them, and sleeps until the process ends.
  control_calls -= own_control_calls;
  for (;;) pause();
}

}  // namespace weft::shutdown
