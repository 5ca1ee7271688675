// The wrappers for set-up and teardown calls, which must stay out of libfabric once the process is
// exiting. Data calls need no such wrapper, because the shutdown holds their worker's lock.
#pragma once

#include "common/shutdown.h"
#include "plugin/api/boundary.h"

namespace weft::plugin::api {

template <class Body>
abi::Result setup_call(const char* call, Body&& body, const char* consequence = "") noexcept {
  const shutdown::ControlCall counted;
  const auto unless_exiting = [&]() -> Result<> {
    if (!counted.admitted()) shutdown::refuse();
    return body();
  };
  return at_boundary(call, unless_exiting, consequence);
}

// Runs a teardown call. In an exiting process it skips `body`, and leaves the resources to the
// kernel. NCCL frees a buffer as soon as deregMr returns, so the call still waits until no transfer
// can touch a buffer.
template <class Body>
abi::Result teardown_call(const char* call, Body&& body) noexcept {
  const shutdown::ControlCall counted;
  if (counted.admitted()) return during_teardown(call, body);
  shutdown::await_finish();
  return abi::Result::success;
}

}  // namespace weft::plugin::api
