// Everything that a process holds between its first init and its last finalize: the settings, the
// devices and the background threads. Thread-safe.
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
#include "plugin/drill.h"
#include "plugin/inquirer.h"
#include "plugin/signal_access.h"
#include "topology/nccl_hints.h"

namespace weft::plugin {

// What one of NCCL's device numbers stands for. NCCL can ask for several devices to be fused into
// one with a new number. If it names only one device, the old and the new number share the same
// Device.
struct NumberedDevice {
  topology::DeviceFacts facts;
  Device& device;
  // The numbers of the devices that were fused into this one, or its own number if it is not fused.
  std::vector<int> members;
};

class Runtime {
 public:
  Runtime();  // Throws SetupError, and then holds no resource.

  // Prepares NCCL's environment for a new communicator, and returns what this rank has chosen
  // for it. NCCL reads its own settings anew for each communicator, after this call. `id` is
  // NCCL's id for the communicator, or zero if NCCL gives none.
  RankChoices admit_communicator(std::uint64_t id);

  int device_count() const;
  const NumberedDevice& numbered_device(int index) const;  // Throws SetupError.
  Device& device(int index) const { return numbered_device(index).device; }
  // Adds a device that is fused from `members`, and returns its number. Throws SetupError.
  int fuse(std::span<const int> members);

  const SignalAccess& signals();
  Backstop& backstop() { return backstop_; }

 private:
  Device& open_device(const topology::DevicePlan& plan);
  stats::Snapshot snapshot();
  void begin_drill(const stats::DrillRequest& request);

  const Settings settings_;
  const topology::Host& host_;
  std::vector<topology::DevicePlan> plans_;  // Indexed by NCCL's device number.
  const ofi::GpuAccess gpu_;
  Backstop backstop_;
  const Identity identity_;
  Inquirer inquirer_{identity_, settings_};

  mutable std::mutex mutex_;
  std::optional<SignalAccess> signals_;  // Created when NCCL first asks for RMA or GIN.
  std::deque<Device> devices_;
  std::deque<NumberedDevice> numbered_;
  Drills drills_{devices_};
  std::optional<topology::NcclHints> hints_;
  bool all_to_all_ll_ =
      false;  // Set for the first communicator, if WEFT_ALL_TO_ALL_LL took effect.
  // Declared last so that it stops first, because its thread uses the other members.
  std::optional<stats::Publisher> publisher_;
};

}  // namespace weft::plugin
