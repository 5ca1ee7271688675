// All that a process holds between its first init and its last finalize.
#pragma once

#include <memory>
#include <vector>

#include "base/settings.h"
#include "runtime/backstop.h"
#include "runtime/device.h"

namespace weft::runtime {

class Runtime {
 public:
  Runtime();  // Throws SetupError, with everything released.

  int device_count() const { return static_cast<int>(devices_.size()); }
  Device& device(int index) const;  // Throws SetupError.
  // NCCL reads its own settings anew for each communicator. Throws SetupError.
  void check_nccl_settings() const;
  Backstop& backstop() { return backstop_; }

 private:
  const Settings settings_;
  Backstop backstop_;
  std::vector<std::unique_ptr<Device>> devices_;
};

}  // namespace weft::runtime
