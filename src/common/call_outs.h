// A call-out is work that may block for as long as somebody else likes: a call of NCCL's logger, or
// a write to a file. A rank answers its peers only while its workers' locks are free and the
// backstop thread is running, so call-outs wait in a queue until a thread holds no such lock.
#pragma once

#include <atomic>
#include <functional>

namespace weft::call_outs {

// Call-outs are queued only while at least one of these exists. Every worker owns one.
class Deferral {
 public:
  Deferral();
  Deferral(const Deferral&) = delete;
  ~Deferral();
};

// Whether `submit` would queue its work.
bool must_wait();

// Runs `work` now, or queues it behind the earlier call-outs. Any lock may be held. A full queue
// drops the work of a thread that keeps adding to it, and logs how much it has dropped.
void submit(std::function<void()> work);

// Runs all queued call-outs, or waits for the thread that is running them. The caller must hold no
// lock of Weft's.
void run_all() noexcept;

// Starts a short-lived thread to run what is queued, for a caller that must never block.
void run_in_background() noexcept;

namespace detail {
[[gnu::visibility("hidden")]] extern std::atomic<bool> unfinished;
[[gnu::cold]] void run_if_this_thread_submitted() noexcept;
}  // namespace detail

// Like run_all, but does not wait for other threads' call-outs unless this thread has queued some.
inline void run_own() noexcept {
  if (detail::unfinished.load(std::memory_order_acquire)) [[unlikely]]
    detail::run_if_this_thread_submitted();
}

}  // namespace weft::call_outs
