// The scheduler of the plugin's threads, and the functions of the C library that it replaces. A
// thread that blocks in any other way, such as on a futex of its own, hangs the run.
#include "model/threads.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <list>

#include "model/clock.h"
#include "model/failure.h"
#include "model/network.h"

namespace model::threads {
namespace {

struct Thread {
  Thread() { sem_init(&turn, 0, 0); }

  sem_t turn{};  // Posted when the thread may run.
  Nanoseconds wake_at = 0;
  // The condition variable or the thread that this one waits for. Cleared by the notification.
  const void* awaited = nullptr;
  pthread_t id{};
  void* (*body)(void*) = nullptr;
  void* value = nullptr;  // The body's argument, and then its result.
  bool finished = false;
};

Thread main_thread;
std::list<Thread> others;
Nanoseconds earliest_wake = kNever;   // No thread in `others` wakes before this time.
thread_local Thread* self = nullptr;  // Null in a thread that runs freely.

void await_turn() {
  while (sem_wait(&self->turn) != 0) continue;
}

void switch_to(Thread& next) {
  sem_post(&next.turn);
  await_turn();
}

void wake(Thread& thread, Nanoseconds time) {
  thread.wake_at = time;
  if (&thread != &main_thread) earliest_wake = std::min(earliest_wake, time);
}

// Wakes every thread that waits for the object. A wait may always end spuriously, so this serves
// for a signal as well as for a broadcast.
void notify(const void* object) {
  const auto check = [&](Thread& thread) {
    if (thread.awaited != object) return;
    thread.awaited = nullptr;
    wake(thread, clock::now);
  };
  check(main_thread);
  std::ranges::for_each(others, check);
}

// Blocks the calling thread, with its clock stopped, until `object` is notified or until the
// deadline. Returns true if it was notified.
bool block(const void* object, Nanoseconds deadline) {
  self->awaited = object;
  wake(*self, deadline);
  if (self != &main_thread) {
    switch_to(main_thread);
  } else {
    do {
      const Nanoseconds next = std::min(earliest_wake, self->wake_at);
      if (next == kNever) fail("every thread waits for another");
      network.run_until(clock::now = std::max(clock::now, next));
      run_due();
    } while (self->wake_at > clock::now);
  }
  return std::exchange(self->awaited, nullptr) == nullptr;
}

// A thread whose body has returned never exits, because the C library's work at its exit would run
// beside the next thread.
void* run_thread(void* thread) {
  self = static_cast<Thread*>(thread);
  await_turn();
  clock::start();
  self->value = self->body(self->value);
  clock::stop();
  self->finished = true;
  notify(self);
  for (;;) block(nullptr, kNever);
}

Nanoseconds duration_of(const timespec& time) {
  return static_cast<double>(time.tv_sec) * 1e9 + static_cast<double>(time.tv_nsec);
}

int wait_until(pthread_cond_t* condition, pthread_mutex_t* mutex, const timespec* deadline) {
  pthread_mutex_unlock(mutex);
  bool notified = false;
  {
    const clock::Pause pause;
    notified = block(condition, deadline ? duration_of(*deadline) - clock::kEpoch : kNever);
  }
  pthread_mutex_lock(mutex);
  return notified ? 0 : ETIMEDOUT;
}

template <class Function>
Function* in_c_library(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

void take_charge() { self = &main_thread; }

void run_due() {
  if (earliest_wake > clock::now) return;
  for (Thread& thread : others) {
    if (thread.wake_at <= clock::now) switch_to(thread);
  }
  earliest_wake = std::ranges::min_element(others, {}, &Thread::wake_at)->wake_at;
}

void pass_time(Nanoseconds duration) {
  const clock::Pause pause;
  block(nullptr, clock::now + duration);
}

#pragma GCC visibility push(default)
extern "C" {

int pthread_create(pthread_t* id, const pthread_attr_t* attributes, void* (*body)(void*),
                   void* argument) noexcept {
  const clock::Pause pause;
  static auto* const real =
      in_c_library<int(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*)>(
          "pthread_create");
  if (!self) return real(id, attributes, body, argument);
  Thread& thread = others.emplace_back();
  thread.body = body;
  thread.value = argument;
  if (real(id, attributes, run_thread, &thread) != 0) fail("a thread could not be made");
  thread.id = *id;
  wake(thread, clock::now);
  return 0;
}

int pthread_join(pthread_t id, void** result) {
  const clock::Pause pause;
  const auto thread = std::ranges::find(others, id, &Thread::id);
  if (thread == others.end()) return ESRCH;
  while (!thread->finished) block(&*thread, kNever);
  if (result) *result = thread->value;
  return 0;
}

// The C library takes the mutex, so that its instructions are counted. It is not called while
// another thread holds the mutex, because that thread cannot run until this one blocks.
int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static auto* const real = in_c_library<int(pthread_mutex_t*)>("pthread_mutex_lock");
  while (self && mutex->__data.__lock != 0 && mutex->__data.__owner != gettid()) {
    pass_time(kMicrosecond);
  }
  return real(mutex);
}

int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  return wait_until(condition, mutex, nullptr);
}

int pthread_cond_timedwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                           const timespec* deadline) {
  return wait_until(condition, mutex, deadline);
}

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t,
                           const timespec* deadline) {
  return wait_until(condition, mutex, deadline);
}

int pthread_cond_broadcast(pthread_cond_t* condition) noexcept {
  notify(condition);
  return 0;
}

int pthread_cond_signal(pthread_cond_t* condition) noexcept {
  return pthread_cond_broadcast(condition);
}

int nanosleep(const timespec* duration, timespec* left) {
  if (!self) return static_cast<int>(syscall(SYS_nanosleep, duration, left));
  pass_time(duration_of(*duration));
  return 0;
}

int sched_yield() noexcept {
  if (!self) return static_cast<int>(syscall(SYS_sched_yield));
  pass_time(parameters.yield);
  return 0;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace model::threads
