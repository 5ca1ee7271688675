// One worker's endpoints and queues on one NIC.
#pragma once

#include <array>
#include <optional>
#include <utility>

#include "engine/transport.h"
#include "ofi/address_book.h"
#include "ofi/domain.h"

namespace weft::ofi {

inline constexpr std::size_t kEfaQueueDepth = 1024;

// The providers over IP grow their completion queues; the others get one with this much to spare.
// On EFA that makes 2^15 entries in all.
inline constexpr engine::ArrivalRoom kArrivalRoom{.in_all = 26624, .for_depth = 8192};

inline Option order_option(const Mode& mode) {
  return mode.tagged ? kEfaSendsInOrder : kEfaWritesInOrder;
}
inline int set_option(fid_ep& endpoint, Option option, bool value) {
  return fi_setopt(&endpoint.fid, FI_OPT_ENDPOINT, option, &value, sizeof value);
}

// Never assign to an open one, which would close the handle last.
struct Endpoint {
  std::shared_ptr<AddressVector> peers;
  Fid<fid_cntr> primer;  // Only for libfabric 1.22.
  Fid<fid_ep> handle;
  Address address;
  std::optional<Counted> counted;
};

// Of a fault that names no operation.
engine::AsyncError trouble_of(Fault fault);

struct Rail {
  explicit Rail(const Domain& opened);  // Throws CallError.

  Endpoint open_endpoint(engine::Role role);  // Throws CallError.
  Endpoint& endpoint(engine::Role role) { return endpoints[static_cast<int>(role)]; }
  const Endpoint& endpoint(engine::Role role) const { return endpoints[static_cast<int>(role)]; }

  void close(engine::Role role) { const Endpoint closing = std::exchange(endpoint(role), {}); }

  void discard_completions() const;
  engine::AsyncError async_error() const;

  const Domain& domain;
  AddressBook peers;
  Fid<fid_eq> events;  // Without one, an error of the efa provider's own aborts the process.
  Fid<fid_cq> completions;
  std::array<Endpoint, 3> endpoints;  // By role. Bound to the above, so they close first.
};

}  // namespace weft::ofi
