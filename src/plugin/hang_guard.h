// Ends the process when a connection has failed and this release of NCCL would otherwise hang for
// ever.
#pragma once

#include <chrono>
#include <cstdint>
#include <future>
#include <string>

#include "common/deadline.h"
#include "plugin/nccl_release.h"

namespace weft::plugin {

// A HangGuard is created when a connection first returns its error, and is destroyed when NCCL
// closes that connection. The application has the time `grace` in which to abort the communicator.
class HangGuard {
 public:
  // `failure` is the text of the connection's warning.
  HangGuard(OnTransferError behaviour, std::chrono::seconds grace, const std::string& failure);

  // Ends the process if NCCL's proxy thread is still repeating the failed call after the grace
  // period. Call it for each later call from NCCL that returns the same error. The caller may hold
  // any lock.
  void on_repeat();

 private:
  const OnTransferError behaviour_;
  const Time deadline_;
  const std::string exit_message_;
  std::uint64_t late_repeats_ = 0;
  // Destroying this promise wakes the guard's thread, which then ends without exiting the process.
  std::promise<void> closed_;
};

}  // namespace weft::plugin
