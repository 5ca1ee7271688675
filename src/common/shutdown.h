// Stops the use of libfabric when the process exits. NCCL's threads may still be calling Weft then,
// while libfabric's destructor frees what its providers use.
//
// Set-up and teardown calls ("control calls") are counted, and are refused once the shutdown has
// begun. Data calls use libfabric only under a worker's lock, so the shutdown takes every such lock
// and keeps it. This design costs the data path nothing.
#pragma once

#include <exception>

#include "common/lock.h"

namespace weft::shutdown {

// The exception that ends a call which arrived after the shutdown began.
struct Refusal : std::exception {};

// Counts one set-up or teardown call as in progress for the lifetime of this object. If the
// shutdown has begun, the call is not admitted and must not use libfabric.
class ControlCall {
 public:
  ControlCall();
  ControlCall(const ControlCall&) = delete;
  ~ControlCall();

  bool admitted() const { return admitted_; }

 private:
  bool admitted_;
};

// Returns once the shutdown has stopped all transfers. A call that was not admitted waits here.
void await_finish();

// Throws Refusal, but only after a delay that is longer than most exits take. An application that
// saw the error at once might abort, and so change its exit status. The delay is finite so that an
// application that joins the calling thread does not hang.
[[noreturn]] void refuse();

// Enables `run` in this process, which is about to use libfabric. `run` does nothing in a forked
// child, which only inherits the memory.
void arm();

// Performs the shutdown. Returns when no other thread is in libfabric or can enter it, or else
// after some seconds.
void run();
bool has_finished();

// Every SpinLock adds itself to the shutdown's list while it exists. A thread that waits for a
// SpinLock calls leave_if_locks_are_taken, which does not return once the shutdown has begun to
// take the locks.
void add(SpinLock& lock);
void remove(SpinLock& lock);
void leave_if_locks_are_taken();

}  // namespace weft::shutdown
