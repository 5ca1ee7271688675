// An open libfabric endpoint, and the steps of opening that all kinds of endpoint share.
#pragma once

#include <memory>
#include <optional>

#include "ofi/address_vectors.h"
#include "ofi/domain.h"

namespace weft::ofi {

inline Option order_option(const NicMode& mode) {
  return mode.tagged ? kEfaSendsInOrder : kEfaWritesInOrder;
}
inline int set_option(fid_ep& endpoint, Option option, bool value) {
  return fi_setopt(&endpoint.fid, FI_OPT_ENDPOINT, option, &value, sizeof value);
}

// An open libfabric endpoint and the objects that only it uses. Never assign to an open Endpoint:
// assignment would release those objects before it closed `handle`.
struct Endpoint {
  // Closes the endpoint. Returns false if the NIC is found to have kept its queue pair.
  bool close();

  std::shared_ptr<AddressVector> peers;
  // A counter that is read once, because libfabric 1.22's efa provider gives a reopened endpoint no
  // buffers until then. Null with any other release or provider.
  Fid<fid_cntr> warmup_counter;
  // A completion queue for the direction in which the endpoint has no traffic with peers, or null.
  // Closing an endpoint reports success even if its queue pair could not be destroyed, but the
  // kernel refuses to destroy a completion queue that a queue pair is still attached to.
  Fid<fid_cq> own_queue;
  Fid<fid_ep> handle;
  Address address;
  std::optional<Counted> counted;
};

Info copy_of_info(const Nic& nic);                             // Throws std::bad_alloc.
void set_efa_options(fid_ep& endpoint, const Domain& domain);  // Throws CallError.
// Enables an endpoint that has been bound, and returns its address. Throws CallError.
Address enable(fid_ep& endpoint, const Domain& domain);

}  // namespace weft::ofi
