// Ends the process when NCCL has been told that a connection has failed, and would hang for ever.
#pragma once

#include <chrono>
#include <cstdint>
#include <future>
#include <string>

#include "common/deadline.h"
#include "plugin/nccl_release.h"

namespace weft::plugin {

// Made when a connection first returns its error, and destroyed when NCCL closes that connection.
// The application has `grace` to abort the communicator.
class HangGuard {
 public:
  // `failure` is the text of the connection's warning.
  HangGuard(OnTransferError behaviour, std::chrono::seconds grace, const std::string& failure);

  // For each later call that returns the same error. Any lock may be held.
  void on_repeat();

 private:
  const OnTransferError behaviour_;
  const Time deadline_;
  const std::string exit_message_;
  std::uint64_t late_repeats_ = 0;
  std::promise<void> closed_;  // Destroying it wakes the thread that waits for the deadline.
};

}  // namespace weft::plugin
