// The boundary for set-up and teardown calls, which must stay out of libfabric once the process is
// exiting. Data calls are kept out by their worker's lock.
#pragma once

#include "base/shutdown.h"
#include "nccl/boundary.h"

namespace weft::nccl {

template <class Body>
abi::Result setup_call(const char* call, Body&& body, const char* consequence = "") noexcept {
  const shutdown::ControlCall counted;
  const auto unless_exiting = [&]() -> Result<> {
    if (!counted.admitted()) shutdown::refuse();
    return body();
  };
  return at_boundary(call, unless_exiting, consequence);
}

// In an exiting process it succeeds at once, and leaves the resources to the kernel.
template <class Body>
abi::Result teardown_call(const char* call, Body&& body) noexcept {
  const shutdown::ControlCall counted;
  return counted.admitted() ? during_teardown(call, body) : abi::Result::success;
}

}  // namespace weft::nccl
