// An engine on real endpoints, and the lock that serialises it.
#pragma once

#include "common/call_outs.h"
#include "common/lock.h"
#include "engine/engine.h"
#include "ofi/transport.h"

namespace weft::plugin {

using Engine = engine::Engine<ofi::Transport>;

class Worker {
 public:
  Worker(std::span<const ofi::Domain> domains, SpinLock& lock, const engine::Options& options)
      : lock_(lock), transport_(domains), engine_(transport_, options) {}

  // The engine, locked while this lives.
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
  Engine& while_locked() { return engine_; }  // For a caller that has taken the lock itself.

  std::string provider_text(Fault fault) const { return transport_.provider_text(fault); }

 private:
  call_outs::Deferral deferral_;  // Whoever holds the lock must not wait for NCCL's logger.
  SpinLock& lock_;
  ofi::Transport transport_;
  Engine engine_;
};

}  // namespace weft::plugin
