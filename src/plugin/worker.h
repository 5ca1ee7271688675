// A worker: one engine on real libfabric endpoints, and the lock that serialises calls to it.
// api/transfers.cpp instantiates the engine.
#pragma once

#include <optional>

#include "common/call_outs.h"
#include "common/lock.h"
#include "engine/engine.h"
#include "ofi/transport.h"

namespace weft::plugin {

using Engine = engine::Engine<ofi::Transport>;

class Worker {
 public:
  Worker(std::span<const ofi::Domain> domains, const ofi::GpuAccess& gpu, SpinLock& lock,
         const engine::Options& options)
      : lock_(lock), transport_(domains, &gpu), engine_(transport_, options) {}

  // Closes the worker's endpoints. Returns false if a stalled NIC still holds a call that will go
  // on to read the engine's operations, in which case the worker must never be destroyed.
  [[nodiscard]] bool shut() {
    transport_.shut();
    if (transport_.has_stalled_job()) deferral_.reset();
    return !transport_.has_stalled_job();
  }

  // Gives access to the engine, and holds the worker's lock for as long as it lives. If try_lock()
  // found the lock busy, its Access converts to false and must not be used.
  class Access {
   public:
    Access(const Access&) = delete;
    ~Access() {
      if (locked_) lock_.unlock();
    }
    Engine* operator->() const { return &engine_; }
    explicit operator bool() const { return locked_; }

   private:
    friend Worker;
    Access(Worker& worker, bool locked)
        : lock_(worker.lock_), engine_(worker.engine_), locked_(locked) {}
    SpinLock& lock_;
    Engine& engine_;
    const bool locked_;
  };
  Access lock() {
    lock_.lock();
    return {*this, true};
  }
  Access try_lock() { return {*this, lock_.try_lock()}; }
  bool must_wait(engine::Request& request) { return engine_.must_wait(request); }
  // Gives the engine to a caller that already holds the lock.
  Engine& while_locked() { return engine_; }

  // Makes a rail act like a cut link for `time`. The caller must hold the lock, and the transport
  // must be able to fail over.
  void silence(unsigned rail, Duration time, Duration notice) {
    transport_.silence(rail, time, notice);
  }

  std::string provider_text(Fault fault) const { return transport_.provider_text(fault); }

 private:
  // Defers log lines while any worker exists, so that no holder of a worker's lock waits for NCCL's
  // logger.
  std::optional<call_outs::Deferral> deferral_{std::in_place};
  SpinLock& lock_;
  ofi::Transport transport_;
  Engine engine_;
};

}  // namespace weft::plugin
