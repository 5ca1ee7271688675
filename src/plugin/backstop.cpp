// The backstop thread's loop, and its starting and stopping.
#include "plugin/backstop.h"

#include "common/call_outs.h"
#include "common/own_thread.h"
#include "plugin/worker.h"
#include "tracing_impl/tracer.h"

namespace weft::plugin {
namespace {

using namespace std::chrono_literals;

constexpr const char* kName = "weft-backstop";
// How often the thread wakes. It uses the shorter period while a listener is open, so that connect
// requests are answered promptly. It also does for a while after a peer has retracted a ring,
// because that peer is about to wait for an answer on each of its other connections in turn.
constexpr auto kIdlePeriod = 10ms;
constexpr auto kQuickPeriod = 1ms;
constexpr unsigned kQuickVisitsAfterClose = 50;
// The most progress passes in one visit, so that NCCL's threads soon get the worker's lock back.
constexpr int kPassesPerVisit = 16;

}  // namespace

void Backstop::watch(Worker& worker) {
  const std::scoped_lock lock(control_, mutex_);
  if (!enabled_) return;
  watched_.reserve(watched_.size() + 1);
  if (!thread_.joinable()) {
    stopping_ = false;
    thread_ = start_own_thread(kName, [this] { run(); });
  }
  watched_.push_back({&worker, 0});
}

void Backstop::forget(Worker& worker) {
  const std::scoped_lock control(control_);
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(watched_, [&](const Watched& watched) { return watched.worker == &worker; });
    if (!watched_.empty()) return;
  }
  stop();
}

void Backstop::stop() {
  if (!thread_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Backstop::run() {
  trace::Selected::name_this_thread(kName);

  std::unique_lock lock(mutex_);
  bool quick = true;
  while (!wake_.wait_for(lock, quick ? kQuickPeriod : kIdlePeriod, [this] { return stopping_; })) {
    quick = false;
    for (Watched& watched : watched_) quick |= visit(watched);
    call_outs::run_in_background();
  }
}

// Runs progress passes on a worker if nobody else has run one since the last visit, and its timers
// if too few passes have run to do so. True if the next visit should come quickly.
bool Backstop::visit(Watched& watched) {
  const Worker::Access engine = watched.worker->try_lock();
  if (!engine) return false;
  if (engine->passes() == watched.passes) {
    for (int i = 0; i < kPassesPerVisit && engine->progress();) ++i;
  }
  // A caller that polls slowly would otherwise stretch the engine's timers.
  if (engine->passes() - watched.passes < Engine::kPassesPerTimerRun) engine->run_timers();
  watched.passes = engine->passes();
  const std::uint32_t answered = engine->closes_answered();
  if (std::exchange(watched.closes_answered, answered) != answered)
    watched.quick_visits = kQuickVisitsAfterClose;
  if (watched.quick_visits == 0) return engine->listening();
  --watched.quick_visits;
  return true;
}

}  // namespace weft::plugin
