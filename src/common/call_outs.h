// Postpones blocking work until the calling thread holds no worker's lock.
//
// A call-out is work that may block for a time that Weft does not control: a call to NCCL's logger,
// or a write to a file. A rank answers its peers only while its workers' locks are free and the
// backstop thread is running, so a call-out that blocked either would make the rank look dead.
#pragma once

#include <atomic>
#include <functional>

namespace weft::call_outs {

// Call-outs are queued, rather than run at once, while at least one Deferral exists. Every worker
// owns one.
class Deferral {
 public:
  Deferral();
  Deferral(const Deferral&) = delete;
  ~Deferral();
};

// Whether `submit` would queue its work rather than run it at once.
bool must_wait();

// Runs `work` now, or queues it behind the earlier call-outs. The caller may hold any lock. A full
// queue drops the work of a thread that keeps adding to it, and later logs how much was dropped.
void submit(std::function<void()> work);

// Runs all queued call-outs, or waits for the thread that is running them. The caller must hold no
// lock of Weft's.
void run_all() noexcept;

// Starts a short-lived thread to run the queued call-outs, unless some thread is running them
// already. The backstop thread uses this function in place of run_all, because it must never block.
void run_in_background() noexcept;

namespace detail {
[[gnu::visibility("hidden")]] extern std::atomic<bool> unfinished;
[[gnu::cold]] void run_if_this_thread_submitted() noexcept;
}  // namespace detail

// Runs all queued call-outs if the calling thread has queued any, and otherwise returns at once.
// The caller must hold no lock of Weft's.
inline void run_own() noexcept {
  if (detail::unfinished.load(std::memory_order_acquire)) [[unlikely]]
    detail::run_if_this_thread_submitted();
}

}  // namespace weft::call_outs
