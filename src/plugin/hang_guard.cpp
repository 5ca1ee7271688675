// Detects the two ways in which NCCL hangs after a failed transfer: it discards the error, or it
// repeats the failed call for ever.
#include "plugin/hang_guard.h"

#include "common/call_outs.h"
#include "common/format.h"
#include "common/limits.h"
#include "common/log.h"
#include "common/own_thread.h"

namespace weft::plugin {
namespace {

// The number of repeated calls after the deadline that shows NCCL's proxy thread to be stuck. A
// stuck thread makes this many at once, whereas a caller that is only late in testing its other
// requests never does.
constexpr std::uint64_t kRepeatsOfAStuckProxy = 2 * kMaxEntries;

std::string exit_message(OnTransferError behaviour, std::chrono::seconds grace,
                         const std::string& failure) {
  return formatted(
      "ends this process, which would otherwise hang: {} {} s after a connection failed. NCCL "
      "2.28 and later let a program recover, and WEFT_EXIT_ON_ERROR=no leaves it waiting. The "
      "failure: {}",
      behaviour == OnTransferError::discards
          ? "this release of NCCL hides network errors from the program, which has not aborted"
          : "NCCL is still repeating the failed call",
      grace.count(), failure);
}

}  // namespace

HangGuard::HangGuard(OnTransferError behaviour, std::chrono::seconds grace,
                     const std::string& failure)
    : behaviour_(behaviour),
      deadline_(std::chrono::steady_clock::now() + grace),
      exit_message_(exit_message(behaviour, grace, failure)) {
  if (behaviour != OnTransferError::discards) return;
  // NCCL may never call Weft again, so only a separate thread can act at the deadline.
  start_own_thread("weft-hang-guard", [closed = closed_.get_future().share(), deadline = deadline_,
                                       message = exit_message_] {
    if (closed.wait_until(deadline) == std::future_status::timeout) exit_with(message.c_str());
  }).detach();
}

void HangGuard::on_repeat() {
  if (behaviour_ != OnTransferError::reports_and_retries ||
      std::chrono::steady_clock::now() < deadline_ || ++late_repeats_ != kRepeatsOfAStuckProxy) {
    return;
  }
  call_outs::submit([message = exit_message_] { exit_with(message.c_str()); });
}

}  // namespace weft::plugin
