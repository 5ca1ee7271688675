// Starts the runtime with the first context, and stops it with the last.
#include "plugin/process.h"

#include <unistd.h>

#include <atomic>
#include <list>
#include <tuple>

#include "common/blocked_signals.h"
#include "common/shutdown.h"
#include "ofi/signal_handlers.h"

namespace weft::plugin::process {
namespace {

struct State {
  std::mutex mutex;
  std::unique_ptr<Runtime> runtime;
  Fusions fusions;
  std::list<Context> contexts;
  // The contexts for callers that have none of their own: one for the net plugin, and one for RMA.
  Context* shared = nullptr;
  Context* shared_one_sided = nullptr;
  // The process that started the runtime. A forked child inherits the runtime, but not its threads.
  std::atomic<pid_t> owner = 0;
};

// The state is never destroyed, because NCCL's threads may still call Weft while the process exits.
State& state() {
  static State* const instance = new State;
  return *instance;
}

// Signals are blocked and their handlers are preserved while the runtime starts, because libfabric,
// CUDA's driver and the tracing libraries may start threads and install handlers then.
std::unique_ptr<Runtime> start_runtime() {
  const BlockedSignals inherited;
  const ofi::KeptSignalHandlers kept;
  shutdown::arm();
  return std::make_unique<Runtime>();
}

Context& open(State& process, Context::Release release, std::uint64_t communicator) {
  auto fresh = process.runtime ? nullptr : start_runtime();
  const RankChoices choices = (fresh ? fresh : process.runtime)->admit_communicator(communicator);
  if (fresh) {
    process.runtime = std::move(fresh);
    process.owner = getpid();
    process.fusions.start_runtime();
  }
  return process.contexts.emplace_back(*process.runtime, release, choices, Use::two_sided,
                                       communicator);
}

void forget(State& process, const Context& context) {
  process.contexts.remove_if([&](const Context& other) { return &other == &context; });
  if (process.contexts.size() == 1 && process.shared_one_sided && process.shared_one_sided->idle())
    return forget(process, *std::exchange(process.shared_one_sided, nullptr));
  if (!process.contexts.empty()) return;
  // A forked child leaks the runtime, whose destructor would wait for ever for threads that the
  // child does not have.
  if (process.owner != getpid()) std::ignore = process.runtime.release();
  process.runtime.reset();
}

template <class T>
T& initialised(T* object) {
  if (object) return *object;
  throw SetupError(Blame::caller, "the plugin was used without a successful init",
                   "call init first, and check its result");
}

}  // namespace

Context& open_context(std::uint64_t communicator) {
  const std::scoped_lock lock(state().mutex);
  Fusions::note_init();
  return open(state(), Context::Release::at_finalize, communicator);
}

void close_context(Context& context) {
  for (Context* unused : context.finalize()) {
    unused->close_all();
    const std::scoped_lock lock(state().mutex);
    forget(state(), *unused);
  }
}

void open_shared_context() {
  State& process = state();
  const std::scoped_lock lock(process.mutex);
  // An idle context is replaced. The plugin stays mapped when NCCL unloads it, but a reload should
  // read the settings afresh.
  if (process.shared && process.shared->idle()) {
    forget(process, *std::exchange(process.shared, nullptr));
  }
  if (!process.shared) process.shared = &open(process, Context::Release::at_last_close, 0);
}

Context* open_one_sided_context(std::uint64_t communicator) {
  State& process = state();
  const std::scoped_lock lock(process.mutex);
  if (!process.runtime || !process.runtime->signals().offered()) return nullptr;
  return &process.contexts.emplace_back(*process.runtime, Context::Release::at_finalize,
                                        RankChoices{}, Use::one_sided, communicator);
}

Context& shared_one_sided_context() {
  State& process = state();
  const std::scoped_lock lock(process.mutex);
  if (!process.shared_one_sided) {
    process.shared_one_sided = &process.contexts.emplace_back(initialised(process.runtime.get()),
                                                              Context::Release::at_last_close,
                                                              RankChoices{}, Use::one_sided, 0);
  }
  return *process.shared_one_sided;
}

Context& shared_context() {
  const std::scoped_lock lock(state().mutex);
  return initialised(state().shared);
}

Runtime& runtime() {
  const std::scoped_lock lock(state().mutex);
  return initialised(state().runtime.get());
}

Fusions& fusions() { return state().fusions; }

}  // namespace weft::plugin::process
