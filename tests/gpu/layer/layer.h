// A preloaded layer that makes the efa provider offer FI_HMEM in a libfabric that was built without
// CUDA. The layer checks its caller's use of device memory, and gives the provider the address of
// the backing host memory in place of each device address.
#pragma once

#include <rdma/fi_endpoint.h>

#include <map>
#include <mutex>
#include <utility>

#include "gpu/layer/interpose.h"
#include "gpu/stand_in.h"

namespace weft::gpu {

struct Domain {
  std::string nic;
  std::uint32_t api = 0;
  bool hmem = false;
};

// A process-wide map that any thread may use. It is never destroyed.
template <class Key, class Value>
class Table {
 public:
  static Table& get() {
    static auto* const only = new Table;
    return *only;
  }
  void put(Key key, Value value) {
    const std::scoped_lock lock(mutex_);
    entries_.insert_or_assign(key, std::move(value));
  }
  std::optional<Value> find(Key key) {
    const std::scoped_lock lock(mutex_);
    const auto entry = entries_.find(key);
    return entry == entries_.end() ? std::nullopt : std::optional(entry->second);
  }
  std::optional<Value> take(Key key) {
    const std::scoped_lock lock(mutex_);
    auto entry = entries_.extract(key);
    return entry ? std::optional(std::move(entry.mapped())) : std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::map<Key, Value> entries_;
};

struct DeviceRegion {
  Range range;
  const Domain* domain;
  const fi_ops* real;
};
// The open registrations of device memory, keyed by the descriptor from fi_mr_desc.
using DeviceRegions = Table<const void*, DeviceRegion>;

// Returns the stand-in driver, or null if the process has none.
StandIn* stand_in();

void wrap_registration(fid_domain& object, Domain& domain);
void wrap_endpoint(fid_ep& object, const Domain& domain, bool hmem);
void wrap_queue(fid_cq& object, fi_cq_format format);

}  // namespace weft::gpu
