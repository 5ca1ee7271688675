// Stops the use of libfabric when the process exits. NCCL's threads may still be calling Weft then,
// while libfabric's destructor frees what its providers use.
//
// Set-up and teardown calls ("control calls") are counted, and are refused once the shutdown has
// begun. Data-path calls, such as isend and test, use libfabric only under a worker's lock, so the
// shutdown takes every such lock and keeps it. The data path therefore needs no check of its own.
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

// Returns once the shutdown has stopped all transfers, or at once on the thread that is performing
// the shutdown. A teardown call that was not admitted calls this before it reports success, because
// NCCL may then free memory that a transfer was using.
void await_finish();

// Ends a call that arrived after the shutdown began, by throwing Refusal. On any thread but the
// exiting one it first waits for longer than most exits take, because an application that saw the
// error at once might abort, and so change its exit status. The wait is finite so that an
// application that joins the calling thread does not hang.
[[noreturn]] void refuse();

// Records that this process is about to use libfabric, so that `run` performs the shutdown when the
// process exits. Without this call `run` does nothing, as in a forked child that has only inherited
// its parent's state.
void arm();

// Performs the shutdown. The library's destructor calls this function when the process exits. It
// returns when no other thread is in libfabric or can enter it, or after about 13 s at most if some
// call is stuck.
void run();
bool has_finished();

// Every SpinLock adds itself to the shutdown's list while it exists. A thread that waits for a
// SpinLock calls leave_if_locks_are_taken, which does not return once the shutdown has begun to
// take the locks.
void add(SpinLock& lock);
void remove(SpinLock& lock);
void leave_if_locks_are_taken();

}  // namespace weft::shutdown
