// The devices that NCCL has fused, remembered past the last finalize.
//
// NCCL may go on using their numbers with the next runtime: 2.26 and 2.27 always do, and later
// releases do unless they have unloaded the plugin. Otherwise it counts the devices and fuses them
// anew. Only its next call tells which, so a new runtime starts with no fused device.
#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include "plugin/runtime.h"

namespace weft::plugin {

// Thread-safe.
class Fusions {
 public:
  // Says that the runtime in which the remembered devices were fused has gone.
  void start_runtime();

  // Says that this thread has just made a communicator's context.
  static void note_init();

  // The number of devices to tell NCCL of.
  int device_count(const Runtime& runtime);

  // Fuses devices and remembers that, in place of what an earlier runtime fused. Throws SetupError.
  int fuse(Runtime& runtime, std::span<const int> members);

  // If `device` is a number that an earlier runtime gave out, fuses all its devices again.
  void restore_if_named(Runtime& runtime, int device);

 private:
  std::mutex mutex_;
  int first_ = 0;                          // The number of the first fused device.
  std::vector<std::vector<int>> members_;  // Of each fused device, in order.
  std::atomic<bool> awaiting_restore_ = false;
};

}  // namespace weft::plugin
