// Shares memory registrations. NCCL registers the same buffer once for each connection, and this
// cache registers it with the NICs only once.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "ofi/gpu_access.h"

namespace weft::plugin {

class Device;

// The memory handle that NCCL gets from regMr.
struct Registration {
  Device& device;
  engine::Memory memory;  // Covers exactly the caller's range, although `region` may be larger.
  std::shared_ptr<const ofi::Region> region;
  unsigned references = 0;
};

// The cache is not thread-safe. Its Device guards it with a mutex.
class RegistrationCache {
  using Range = std::pair<std::uintptr_t, std::size_t>;
  using Map = std::map<Range, Registration>;

 public:
  RegistrationCache(Device& device, std::span<const ofi::Domain> domains, const ofi::GpuAccess& gpu)
      : device_(device), domains_(domains), gpu_(gpu) {}

  Registration& acquire(std::span<std::byte> bytes,
                        const ofi::MemoryKind& kind);  // Throws SetupError.

  // Drops one reference. After the last one, returns the node that owns the registration, and
  // destroying that node deregisters the memory. Otherwise returns an empty node.
  Map::node_type release(Registration& registration);

  // Lists the regions that await any of `rails`, whose NICs had failed when they were registered.
  std::vector<std::weak_ptr<const ofi::Region>> awaiting(RailMask rails) const;
  // Gives every registration in `earlier` the keys of `extended`. The caller must hold the lock of
  // every worker, because engines read a registration's Memory.
  void replace(const ofi::Region& earlier, const std::shared_ptr<const ofi::Region>& extended);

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
