// Starts a named thread of Weft's own, with all signals blocked so that it never takes a signal
// that is meant for the application.
#pragma once

#include <pthread.h>

#include <thread>

#include "common/blocked_signals.h"

namespace weft {

std::thread start_own_thread(const char* name, auto body) {
  const BlockedSignals inherited(BlockedSignals::Which::all);
  std::thread thread(body);
  pthread_setname_np(thread.native_handle(), name);
  return thread;
}

}  // namespace weft
