// Numbers fused devices, and fuses them again in a new runtime when NCCL still uses their numbers.
#include "plugin/fusions.h"

#include <algorithm>
#include <utility>

#include "plugin/nccl_release.h"

namespace weft::plugin {
namespace {

// True if NCCL will treat this thread's next count of the devices as the number of physical
// devices.
thread_local bool counting_physical_devices = false;

}  // namespace

void Fusions::note_init() {
  counting_physical_devices = NcclRelease::current().fuses_for_every_communicator;
}

int Fusions::device_count(const Runtime& runtime) {
  const std::scoped_lock lock(mutex_);
  const bool hide_fused = std::exchange(counting_physical_devices, false);
  return hide_fused && !members_.empty() && !awaiting_restore_ ? first_ : runtime.device_count();
}

void Fusions::start_runtime() {
  const std::scoped_lock lock(mutex_);
  awaiting_restore_ = !members_.empty();
}

int Fusions::fuse(Runtime& runtime, std::span<const int> members) {
  const std::scoped_lock lock(mutex_);
  if (awaiting_restore_.exchange(false)) members_.clear();
  if (NcclRelease::current().fuses_for_every_communicator) {
    const auto same = std::ranges::find(members_, std::vector(members.begin(), members.end()));
    if (same != members_.end()) return first_ + static_cast<int>(same - members_.begin());
  }
  const int device = runtime.fuse(members);
  if (members_.empty()) first_ = device;
  members_.emplace_back(members.begin(), members.end());
  return device;
}

void Fusions::restore_if_named(Runtime& runtime, int device) {
  if (!awaiting_restore_) return;
  const std::scoped_lock lock(mutex_);
  // If the settings now give a different number of devices, the remembered numbers are meaningless.
  if (!awaiting_restore_ || runtime.device_count() != first_) return;
  if (device < first_ || device - first_ >= std::ssize(members_)) return;
  for (const std::vector<int>& members : members_) runtime.fuse(members);
  awaiting_restore_ = false;
}

}  // namespace weft::plugin
