// Watches the doorbells of the direct data path. Ringing one is a plain store, which wakes nobody,
// so the thread polls: often while there is traffic, and less often the longer there has been none.
#include "efa/nic_thread.h"

#include <linux/futex.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "efa/direct_path.h"
#include "efa/process.h"

namespace efa {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// A nap lasts for this fraction of the time since the last work request or completion, within the
// limits that follow.
constexpr int kNapsInQuietTime = 4;
constexpr std::chrono::nanoseconds kShortestNap = 20us, kLongestNap = 1ms;

// What one pass over the process's NICs found.
struct Pass {
  bool has_rings = false;
  bool traffic = false;   // A work request was fetched, or a completion was published.
  bool advanced = false;  // An operation that had been waiting got further.
};

void serve(Adapter& adapter, Pass& pass) {
  if (adapter.completion_rings == 0) return;
  pass.has_rings = true;
  const std::lock_guard lock(adapter.mutex);
  for (QueuePair* pair : adapter.direct_queue_pairs) pass.traffic |= fetch_work_requests(*pair);
  pass.advanced |= adapter.advance_any();
  for (CompletionQueue* queue : adapter.completion_queues) {
    pass.traffic |= publish_completions(*queue);
  }
}

// Asks the kernel to end the calling thread's naps on time, and to run it ahead of threads that are
// spinning. From Linux 6.12 a short time slice does the latter, and older kernels ignore it.
void ask_for_prompt_wakeups() {
  prctl(PR_SET_TIMERSLACK, 1UL);
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime_ns, deadline_ns, period_ns;
  } attributes{.size = sizeof(attributes),
               .policy = SCHED_OTHER,
               .nice = getpriority(PRIO_PROCESS, 0),
               .runtime_ns = 100'000};
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

void run_nic_thread(ProcessEntry& process) {
  pthread_setname_np(pthread_self(), "efa-nic");
  ask_for_prompt_wakeups();
  for (Clock::time_point last_traffic = Clock::now();;) {
    // The flag is set before the pass, so that a completion which arrives during it ends the nap.
    process.nic_thread_may_nap = 1;
    Pass pass;
    for (Adapter* adapter : adapters()) {
      if (adapter != nullptr) serve(*adapter, pass);
    }
    const Clock::time_point now = Clock::now();
    if (pass.traffic) last_traffic = now;
    if (pass.advanced) continue;
    const timespec nap{
        .tv_nsec =
            std::clamp((now - last_traffic) / kNapsInQuietTime, kShortestNap, kLongestNap).count()};
    syscall(SYS_futex, &process.nic_thread_may_nap, FUTEX_WAIT, 1, pass.has_rings ? &nap : nullptr);
  }
}

// std::atomic's own wait and notify do not work between processes.
void wake_nic_thread(ProcessEntry& process) {
  if (process.nic_thread_may_nap.exchange(0) == 0) return;
  syscall(SYS_futex, &process.nic_thread_may_nap, FUTEX_WAKE, 1);
}

}  // namespace efa
