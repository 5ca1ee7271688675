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

// The number of entries that an RDMA NIC's completion queue reserves for incoming writes, beyond
// those for posted operations. `in_all` is chosen so that on EFA the whole queue has 2^15 entries.
// The providers over IP need no such room, because they grow their queues.
inline constexpr engine::ArrivalRoom kArrivalRoom{.in_all = 26624, .for_depth = 8192};

inline Option order_option(const NicMode& mode) {
  return mode.tagged ? kEfaSendsInOrder : kEfaWritesInOrder;
}
inline int set_option(fid_ep& endpoint, Option option, bool value) {
  return fi_setopt(&endpoint.fid, FI_OPT_ENDPOINT, option, &value, sizeof value);
}

// An open libfabric endpoint and the objects that only it uses. Never assign to an open Endpoint:
// assignment would release those objects before it closed `handle`. Use Rail::close first.
struct Endpoint {
  std::shared_ptr<AddressVector> peers;
  // A counter that is read once, because libfabric 1.22's efa provider gives a reopened endpoint no
  // buffers until then. Null with any other release or provider.
  Fid<fid_cntr> warmup_counter;
  Fid<fid_ep> handle;
  Address address;
  std::optional<Counted> counted;
};

// Describes a fault that belongs to no operation. The result has `of_some_peer` set if the efa
// provider's code blames a peer, and otherwise the fault counts as this host's own.
engine::AsyncError async_error_of(Fault fault);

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
  // The event queue, on EFA only. Without one, an internal error of the efa provider aborts the
  // process.
  Fid<fid_eq> events;
  Fid<fid_cq> completions;
  // The rail's endpoints, indexed by Role. They are bound to the address vectors in `peers`, to
  // `events` and to `completions`, so they are declared after those and close before them.
  std::array<Endpoint, 3> endpoints;
};

}  // namespace weft::ofi
