// Stops the use of libfabric when the process exits. NCCL's threads may still be calling then, and
// libfabric's destructor frees what its providers use.
//
// Set-up and teardown calls are counted, and refused once the shutdown has begun. Data calls use
// libfabric only under a worker's lock, so the shutdown takes every such lock and keeps it. That
// costs the data path nothing.
#pragma once

#include <exception>

#include "common/lock.h"

namespace weft::shutdown {

// What ends a call that came too late.
struct Refusal : std::exception {};

// Lives for one set-up or teardown call.
class ControlCall {
 public:
  ControlCall();
  ControlCall(const ControlCall&) = delete;
  ~ControlCall();

  bool admitted() const { return admitted_; }

 private:
  bool admitted_;
};

// For a call that was not admitted. Returns once the shutdown has stopped all transfers.
void await_finish();

// Throws Refusal, but only after a delay that most exits do not outlast. An application that learnt
// of the error might abort, and so change the exit status. One that joins the thread must not hang.
[[noreturn]] void refuse();

// Says that this process uses libfabric, unlike a forked child that only inherits the memory.
void arm();

// Returns when no other thread is in libfabric or can enter it, or else after some seconds.
void run();
bool has_finished();

// For SpinLock: every lock is listed while it exists, and a thread that waits for one calls
// leave_if_locks_are_taken, which does not return once the shutdown has reached the locks.
void add(SpinLock& lock);
void remove(SpinLock& lock);
void leave_if_locks_are_taken();

}  // namespace weft::shutdown
