// Keeps the application's signals away from threads that Weft or its libraries start.
#pragma once

#include <pthread.h>

#include <csignal>
#include <initializer_list>

namespace weft {

// Blocks signals in the calling thread for the lifetime of this object. A thread that is started
// meanwhile inherits the mask. Unlike a thread that blocks signals itself, it has no moment at its
// start in which it could take one.
class BlockedSignals {
 public:
  enum class Which {
    all,
    // Leaves SIGSEGV and the other fault signals unblocked. If a thread faults with the signal
    // blocked, the kernel kills the process without running the application's crash handler.
    all_but_faults,
  };

  explicit BlockedSignals(Which which = Which::all_but_faults) {
    sigset_t blocked;
    sigfillset(&blocked);
    if (which == Which::all_but_faults) {
      for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS})
        sigdelset(&blocked, fault);
    }
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

}  // namespace weft
