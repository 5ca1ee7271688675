// The calls that NCCL's proxy makes for each message, with the arguments that it passes.
#pragma once

#include <array>
#include <span>

#include "model/connection.h"
#include "model/net.h"

namespace model {

// One end's open requests for a transfer, or for a group of transfers that are received together.
// Each method takes the number of a message.
class Requests {
 public:
  Requests(Net& net, std::span<Transfer* const> transfers)
      : net_(&net), transfers_(transfers.begin(), transfers.end()) {}

  // These two return false if the plugin has refused the request for now.
  bool send(std::size_t message);
  bool receive(std::size_t message);

  bool test_send(std::size_t message);
  bool test_receive(std::size_t message);
  // Calls irecvConsumed, unless it has been called for this message.
  void report_consumed(std::size_t message);

  std::span<Transfer* const> transfers() const { return transfers_; }
  Transfer& first() const { return *transfers_.front(); }

 private:
  Net* net_;
  std::vector<Transfer*> transfers_;
  std::array<void*, kSteps> requests_{};
};

}  // namespace model
