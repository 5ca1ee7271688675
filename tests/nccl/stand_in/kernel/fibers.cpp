// Schedules the tasks of one emulated kernel as fibers, with ucontext.
#include "nccl/stand_in/kernel/fibers.h"

#include <ucontext.h>

#include <atomic>
#include <chrono>
#include <list>
#include <thread>

#include "common/pages.h"

namespace weft::stand_in {
namespace {

constexpr std::size_t kStackSize = 128 << 10;
constexpr int kPassesBeforeSleep = 20;
constexpr std::chrono::microseconds kSleep{100};

struct Aborted {};

struct Fiber {
  const Task& task;
  // The count of unfinished tasks that this fiber shares with the others from the same call of
  // run_until_aborted or run_side_by_side. That call returns when the count is zero.
  std::size_t& unfinished;
  Pages stack{kStackSize};
  ucontext_t context{};
  // The condition on which the fiber resumes. It is null until the fiber first waits.
  const std::function<bool()>* ready = nullptr;
  bool finished = false;
};

struct Scheduler {
  std::uint32_t& abort_flag;
  std::list<Fiber> fibers;
  Fiber* running = nullptr;
  ucontext_t context{};

  bool aborted() const { return std::atomic_ref(abort_flag).load() != 0; }
};

thread_local Scheduler* scheduler;

void enter_fiber() {
  Fiber& fiber = *scheduler->running;
  try {
    fiber.task();
  } catch (const Aborted&) {  // NOLINT(bugprone-empty-catch): an aborted task just ends.
  }
  fiber.finished = true;
  --fiber.unfinished;
}

void start(const Task& task, std::size_t& unfinished) {
  Fiber& fiber = scheduler->fibers.emplace_back(Fiber{task, unfinished});
  getcontext(&fiber.context);
  fiber.context.uc_stack = {.ss_sp = fiber.stack.bytes().data(), .ss_size = kStackSize};
  fiber.context.uc_link = &scheduler->context;
  makecontext(&fiber.context, enter_fiber, 0);
}

void suspend_until(const std::function<bool()>& ready) {
  scheduler->running->ready = &ready;
  swapcontext(&scheduler->running->context, &scheduler->context);
}

// Resumes each fiber whose condition holds. Returns whether any fiber ran.
bool run_ready_fibers() {
  bool ran = false;
  for (Fiber& fiber : scheduler->fibers) {
    if (fiber.ready && !(*fiber.ready)()) continue;
    scheduler->running = &fiber;
    swapcontext(&scheduler->context, &fiber.context);
    ran = true;
  }
  scheduler->fibers.remove_if([](const Fiber& fiber) { return fiber.finished; });
  return ran;
}

}  // namespace

void run_until_aborted(const std::vector<Task>& tasks, std::uint32_t& abort_flag) {
  Scheduler own{abort_flag};
  scheduler = &own;
  std::size_t unfinished = tasks.size();
  for (const Task& task : tasks) start(task, unfinished);
  // NOLINTNEXTLINE(bugprone-infinite-loop): each fiber decrements `unfinished` when it ends.
  for (int idle_passes = 0; unfinished > 0;) {
    if (run_ready_fibers()) {
      idle_passes = 0;
    } else if (idle_passes < kPassesBeforeSleep) {
      ++idle_passes;
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kSleep);
    }
  }
  scheduler = nullptr;
}

void wait_until(const std::function<bool()>& ready) {
  if (ready()) return;
  suspend_until([&] { return ready() || scheduler->aborted(); });
  if (scheduler->aborted()) throw Aborted{};
}

void run_side_by_side(const std::vector<Task>& tasks) {
  std::size_t unfinished = tasks.size();
  for (const Task& task : tasks) start(task, unfinished);
  // The tasks refer to the calling fiber's stack, so the caller must wait for them even after an
  // abort.
  suspend_until([&] { return unfinished == 0; });
  if (scheduler->aborted()) throw Aborted{};
}

}  // namespace weft::stand_in
