// Remembers the devices that NCCL has fused, even after the last finalize.
//
// NCCL may go on using the fused devices' numbers with the next runtime: 2.26 and 2.27 always do,
// and later releases do unless they have unloaded the plugin. Otherwise NCCL counts the devices and
// fuses them anew. Only NCCL's next call shows which it will do, so a new runtime starts with no
// fused device.
#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include "plugin/runtime.h"

namespace weft::plugin {

// All of the methods are thread-safe.
class Fusions {
 public:
  // Marks the remembered devices as waiting to be restored or replaced. Call it when a new runtime
  // starts.
  void start_runtime();

  // Makes this thread's next device_count() leave out fused devices, if this release of NCCL would
  // take them for physical ones. Call it from init, on the thread that is making a communicator's
  // context.
  static void note_init();

  // Returns the number of devices to report to NCCL. Fused devices are left out of a count that
  // NCCL would take for the number of physical devices.
  int device_count(const Runtime& runtime);

  // Fuses `members`, remembers them, and returns the new device's number. The first call in a
  // runtime forgets the unrestored devices of an earlier one. Throws SetupError.
  int fuse(Runtime& runtime, std::span<const int> members);

  // If `device` is the number of a device that an earlier runtime fused, fuses all of that
  // runtime's devices again in `runtime`.
  void restore_if_named(Runtime& runtime, int device);

 private:
  std::mutex mutex_;
  int first_ = 0;  // The number of the first fused device.
  // The members of each fused device, in the order of the fused devices' numbers.
  std::vector<std::vector<int>> members_;
  // True while `members_` describes an earlier runtime's devices, which the present one does not
  // have.
  std::atomic<bool> awaiting_restore_ = false;
};

}  // namespace weft::plugin
