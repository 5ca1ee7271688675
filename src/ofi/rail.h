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

// The room for incoming writes in an RDMA NIC's completion queue, beyond the room for posted
// operations. On EFA the queue then has 2^15 entries in all. The providers over IP need no such
// room, because they grow their queues.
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
  Fid<fid_cntr> warmup_counter;  // Null except with libfabric 1.22. See open_warmup_counter.
  Fid<fid_ep> handle;
  Address address;
  std::optional<Counted> counted;
};

// Classifies a fault that belongs to no operation as either a peer's or our own.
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
  // Indexed by Role. The endpoints are bound to the members above, so they are declared last and
  // close first.
  std::array<Endpoint, 3> endpoints;
};

}  // namespace weft::ofi
