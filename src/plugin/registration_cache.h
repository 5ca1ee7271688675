// NCCL registers one buffer once for each connection. The NICs see it once.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <utility>

#include "ofi/gpu_access.h"

namespace weft::plugin {

class Device;

struct Registration {
  Device& device;
  engine::Memory memory;  // Exactly the caller's range.
  std::shared_ptr<const ofi::Region> region;
  unsigned references = 0;
};

// Not thread-safe.
class RegistrationCache {
  using Range = std::pair<std::uintptr_t, std::size_t>;
  using Map = std::map<Range, Registration>;

 public:
  RegistrationCache(Device& device, std::span<const ofi::Domain> domains, const ofi::GpuAccess& gpu)
      : device_(device), domains_(domains), gpu_(gpu) {}

  Registration& acquire(std::span<std::byte> bytes,
                        const ofi::MemoryKind& kind);  // Throws SetupError.

  // After the last reference, hands over the registration, which lasts until that is destroyed.
  Map::node_type release(Registration& registration);

  std::size_t buffers() const { return live_.size(); }
  std::size_t bytes() const;

 private:
  static Range range_of(std::span<std::byte> bytes) {
    return {reinterpret_cast<std::uintptr_t>(bytes.data()), bytes.size()};
  }
  std::shared_ptr<const ofi::Region> covering(std::span<std::byte> bytes) const;
  std::shared_ptr<const ofi::Region> register_anew(std::span<std::byte> bytes,
                                                   const ofi::MemoryKind& kind) const;

  Device& device_;
  std::span<const ofi::Domain> domains_;
  const ofi::GpuAccess& gpu_;
  Map live_;
};

}  // namespace weft::plugin
