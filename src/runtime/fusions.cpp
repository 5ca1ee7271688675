#include "runtime/fusions.h"

namespace weft::runtime {

void Fusions::start_runtime() {
  const std::scoped_lock lock(mutex_);
  awaiting_restore_ = !members_.empty();
}

int Fusions::fuse(Runtime& runtime, std::span<const int> members) {
  const std::scoped_lock lock(mutex_);
  if (awaiting_restore_.exchange(false)) members_.clear();
  const int device = runtime.fuse(members);
  if (members_.empty()) first_ = device;
  members_.emplace_back(members.begin(), members.end());
  return device;
}

void Fusions::restore_if_named(Runtime& runtime, int device) {
  if (!awaiting_restore_) return;
  const std::scoped_lock lock(mutex_);
  // If the settings now give other devices, the numbers have lost their meaning.
  if (!awaiting_restore_ || runtime.device_count() != first_) return;
  if (device < first_ || device - first_ >= std::ssize(members_)) return;
  for (const std::vector<int>& members : members_) runtime.fuse(members);
  awaiting_restore_ = false;
}

}  // namespace weft::runtime
