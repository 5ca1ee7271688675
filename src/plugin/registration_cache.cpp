// Finds an existing registration that covers a buffer, or makes a new one.
#include "plugin/registration_cache.h"

#include <set>

#include "common/format.h"
#include "ofi/locked_memory.h"

namespace weft::plugin {

Registration& RegistrationCache::acquire(std::span<std::byte> bytes, const ofi::MemoryKind& kind) {
  auto at = live_.find(range_of(bytes));
  if (at == live_.end()) {
    Registration added{.device = device_, .memory = {}};
    if (!bytes.empty()) {
      added.region = covering(bytes);
      if (!added.region) added.region = register_anew(bytes, kind);
      added.memory = added.region->memory();
      added.memory.remote_start = added.memory.remote(bytes.data());
    }
    added.memory.bytes = bytes;
    at = live_.emplace(range_of(bytes), std::move(added)).first;
  }
  ++at->second.references;
  return at->second;
}

// Returns the region of a live registration that contains `bytes`, or null. Only the range that a
// caller still holds is known to be mapped as it was when it was registered. The rest of a region
// that has outlived its first owner is therefore never reused.
std::shared_ptr<const ofi::Region> RegistrationCache::covering(std::span<std::byte> bytes) const {
  // The search is short, because a miss costs only a second registration.
  constexpr int kNeighbours = 16;
  auto at = live_.upper_bound({range_of(bytes).first, SIZE_MAX});
  for (int i = 0; i < kNeighbours && at != live_.begin(); ++i) {
    const Registration& other = (--at)->second;
    if (other.memory.contains(bytes)) return other.region;
  }
  return nullptr;
}

std::shared_ptr<const ofi::Region> RegistrationCache::register_anew(
    std::span<std::byte> bytes, const ofi::MemoryKind& kind) const {
  try {
    return kind.on_gpu ? gpu_.register_memory(domains_, bytes, kind.dma_buf)
                       : std::make_shared<const ofi::Region>(domains_, bytes);
  } catch (const SetupError& error) {
    throw SetupError(
        Blame::system,
        formatted("{} bytes of {} memory could not be registered, with {} bytes in {} buffers "
                  "held already: {}",
                  bytes.size(), kind.on_gpu ? "GPU" : "host", this->bytes(), buffers(),
                  error.cause()),
        kind.on_gpu ? error.remedy()
                    : formatted("register fewer buffers, or {}", ofi::kRaiseLockedMemory));
  }
}

std::vector<std::weak_ptr<const ofi::Region>> RegistrationCache::awaiting(RailMask rails) const {
  std::set<std::shared_ptr<const ofi::Region>> regions;
  for (const auto& [range, registration] : live_) {
    if (registration.region && (registration.region->awaited() & rails) != 0)
      regions.insert(registration.region);
  }
  return {regions.begin(), regions.end()};
}

void RegistrationCache::replace(const ofi::Region& earlier,
                                const std::shared_ptr<const ofi::Region>& extended) {
  const engine::Memory& now = extended->memory();
  for (auto& [range, registration] : live_) {
    if (registration.region.get() != &earlier) continue;
    registration.region = extended;
    registration.memory.serial = now.serial;
    registration.memory.descriptors = now.descriptors;
    registration.memory.keys = now.keys;
    registration.memory.rails = now.rails;
  }
}

std::size_t RegistrationCache::bytes() const {
  std::size_t total = 0;
  for (const auto& [range, registration] : live_) total += range.second;
  return total;
}

RegistrationCache::Map::node_type RegistrationCache::release(Registration& registration) {
  if (--registration.references > 0) return {};
  return live_.extract(range_of(registration.memory.bytes));
}

}  // namespace weft::plugin
