// Loads the plugin, and calls it for any rank as NCCL 2.30.7 does, on the virtual clock. All ranks
// are in one process. Each has a context of its own, and uses the device that has its number.
#pragma once

#include <string>
#include <vector>

#include "model/buffer.h"
#include "model/clock.h"
#include "model/failure.h"
#include "model/network.h"
#include "nccl/abi.h"

namespace model {

struct Comm {
  std::size_t rank;
  void* handle = nullptr;
};

struct Comms {
  Comm sender, receiver;
};

class Net {
 public:
  Net(const std::string& path, std::size_t ranks);

  Comms connect(std::size_t from, std::size_t to);
  void* register_buffer(const Comm& comm, const Buffer& buffer);

  // Calls one of the table's functions for a rank, and fails the run if it returns an error.
  template <class Function, class... Arguments>
  void call(std::size_t rank, Function weft::abi::NetV12::* function, Arguments... arguments) {
    network.calling_rank = rank;
    clock::start();
    const weft::abi::Result result = (table_->*function)(arguments...);
    clock::stop();
    if (result != weft::abi::Result::success) {
      fail("the plugin gave rank {} the error {}", rank, static_cast<int>(result));
    }
  }

  bool has_irecv_consumed() const { return table_->irecvConsumed != nullptr; }
  std::size_t largest_group() const { return largest_group_; }
  std::size_t ranks() const { return contexts_.size(); }

 private:
  const weft::abi::NetV12* table_ = nullptr;
  std::vector<void*> contexts_;
  std::size_t largest_group_ = 1;
};

}  // namespace model
