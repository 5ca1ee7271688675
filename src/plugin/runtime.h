// All that a process holds between its first init and its last finalize. Thread-safe.
#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "common/settings/settings.h"
#include "common/stats/publisher.h"
#include "plugin/agreement.h"
#include "plugin/backstop.h"
#include "plugin/device.h"
#include "plugin/signal_access.h"
#include "topology/nccl_hints.h"

namespace weft::plugin {

// One of the numbers that NCCL knows devices by.
struct Listing {
  topology::DeviceFacts facts;
  Device& device;
  std::vector<int> members;  // Those that it fuses, or else itself.
};

class Runtime {
 public:
  Runtime();  // Throws SetupError, with everything released.

  // NCCL reads its own settings anew for each communicator, after this.
  FlagProtocols admit_communicator();

  int device_count() const;
  const Listing& listing(int index) const;  // Throws SetupError.
  Device& device(int index) const { return listing(index).device; }
  // Lists one more device, and gives its number. Throws SetupError.
  int fuse(std::span<const int> members);

  const SignalAccess& signals();
  Backstop& backstop() { return backstop_; }

 private:
  Device& open_device(const topology::DevicePlan& plan);
  stats::Snapshot snapshot();

  const Settings settings_;
  const topology::Host& host_;
  std::vector<topology::DevicePlan> plans_;  // By number.
  const ofi::GpuAccess gpu_;
  Backstop backstop_;

  mutable std::mutex mutex_;
  std::optional<SignalAccess> signals_;  // Once NCCL has asked for RMA or GIN.
  std::deque<Device> devices_;
  std::deque<Listing> listings_;
  std::optional<topology::NcclHints> hints_;
  std::optional<stats::Publisher> publisher_;  // Its thread uses all the rest.
};

}  // namespace weft::plugin
