// One worker's endpoints and queues on one NIC.
#pragma once

#include <array>

#include "engine/transport.h"
#include "ofi/endpoint.h"
#include "ofi/placeholders.h"

namespace weft::ofi {

inline constexpr std::size_t kEfaQueueDepth = 1024;

// The number of entries that an RDMA NIC's completion queue reserves for incoming writes, beyond
// those for posted operations. `in_all` is chosen so that on EFA the whole queue has 2^15 entries.
// The providers over IP need no such room, because they grow their queues.
inline constexpr engine::ArrivalRoom kArrivalRoom{.in_all = 26624, .for_depth = 8192};

// The roles whose endpoints can be closed and replaced while the worker goes on.
inline constexpr std::array kReopenedRoles{engine::Role::egress, engine::Role::ingress};

// Holds one value for each role.
template <class T>
struct ByRole {
  T& operator[](engine::Role role) { return values[static_cast<int>(role)]; }
  const T& operator[](engine::Role role) const { return values[static_cast<int>(role)]; }
  std::array<T, 3> values{};
};

struct Rail {
  explicit Rail(const Domain& opened);  // Throws CallError.

  Endpoint open_endpoint(engine::Role role, Placeholders& placeholders);  // Throws CallError.
  // Each of these returns false if the NIC has kept a queue pair. Nothing more may be closed then,
  // because before libfabric 2.5 closing an endpoint can crash on that queue pair's completions.
  bool close(Endpoint& endpoint) const;
  bool close_all();

  Fault read_event_error() const;

  const Domain& domain;
  AddressVectors peers;
  // The event queue, on EFA only. Without one, an internal error of the efa provider aborts the
  // process.
  Fid<fid_eq> events;
  Fid<fid_cq> completions;
  // The endpoints are bound to the address vectors in `peers`, to `events` and to `completions`, so
  // they are declared after those and close before them.
  ByRole<Endpoint> endpoints;

 private:
  Endpoint open_with_any_number(engine::Role role);
};

}  // namespace weft::ofi
