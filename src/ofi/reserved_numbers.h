// The queue-pair numbers that no endpoint in one protection domain may have. EFA checks an RDMA
// write against its target's number and memory key, but is not known to check the qkey. A late
// write for a closed ingress endpoint would therefore land through a new endpoint with its number.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <set>
#include <vector>

#include "common/address.h"

namespace weft::ofi {

using QueuePairNumber = std::uint16_t;

// An EFA address is a GID of 16 bytes, followed by the queue pair's number.
inline QueuePairNumber number_of(const Address& address) {
  QueuePairNumber number = 0;
  std::memcpy(&number, &address.bytes[16], sizeof number);
  return number;
}

// Thread-safe. No function waits for a NIC.
class ReservedNumbers {
 public:
  // The most numbers that are reserved, besides those that are reserved for good. Each costs a
  // queue pair while an endpoint is being opened, so a further one displaces the oldest.
  static constexpr std::ptrdiff_t kLimit = 32;

  enum class Owner : std::uint64_t { nobody };  // A number that is reserved for good has no owner.

  Owner new_owner() {
    const std::scoped_lock lock(mutex_);
    return Owner{++owners_};
  }

  void reserve(Owner owner, QueuePairNumber number) {
    const std::scoped_lock lock(mutex_);
    const auto owned = [](const Entry& entry) { return entry.owner != Owner::nobody; };
    if (std::ranges::count_if(entries_, owned) == kLimit)
      entries_.erase(std::ranges::find_if(entries_, owned));
    entries_.push_back({owner, number});
  }

  void release(Owner owner) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(entries_, [&](const Entry& entry) { return entry.owner == owner; });
  }

  void keep_for_good(Owner owner) {
    const std::scoped_lock lock(mutex_);
    for (Entry& entry : entries_) {
      if (entry.owner == owner) entry.owner = Owner::nobody;
    }
  }

  std::set<QueuePairNumber> all() const {
    const std::scoped_lock lock(mutex_);
    std::set<QueuePairNumber> numbers;
    for (const Entry& entry : entries_) numbers.insert(entry.number);
    return numbers;
  }

 private:
  struct Entry {
    Owner owner;
    QueuePairNumber number;
  };

  mutable std::mutex mutex_;
  std::vector<Entry> entries_;  // Oldest first.
  std::uint64_t owners_ = 0;
};

}  // namespace weft::ofi
