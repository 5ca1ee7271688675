// The wrappers around every call from NCCL. They let no exception reach NCCL, and they deliver
// queued log lines to NCCL's logger.
#pragma once

#include <exception>

#include "common/call_outs.h"
#include "common/error.h"
#include "nccl/abi.h"

namespace weft::plugin::api {

void use_logger(abi::Logger logger);

abi::Result result_of(Blame blame) noexcept;

// Logs the exception that is being handled, followed by `consequence`, and returns its result code.
// If `fatal` is true, the process ends instead.
abi::Result report_exception(const char* call, const char* consequence,
                             bool fatal = false) noexcept;

// Delivers every queued log line, and then returns `result`. NCCL must see a warning before the
// error that it explains, and may unload its logger after a close or a finalize.
[[gnu::cold, gnu::noinline]] inline abi::Result after_logging(abi::Result result) noexcept {
  call_outs::run_all();
  return result;
}

template <class Body>
abi::Result at_boundary(const char* call, Body&& body, const char* consequence = "") noexcept {
  try {
    const Result<> result = body();
    if (result) {
      call_outs::run_own();
      return abi::Result::success;
    }
    return after_logging(result_of(result.error()));
  } catch (...) {
    return after_logging(report_exception(call, consequence));
  }
}

// Runs `body`, logs any exception, and always returns success. One error from a teardown call would
// make NCCL abandon the clean-up of every other connection.
template <class Body>
abi::Result during_teardown(const char* call, Body&& body) noexcept {
  try {
    body();
  } catch (...) {
    report_exception(call, "");
  }
  return after_logging(abi::Result::success);
}

}  // namespace weft::plugin::api
