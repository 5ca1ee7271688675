// Works around a use-after-free in libfabric's TCP provider when an endpoint closes.
#pragma once

#include <rdma/fi_eq.h>

#include <span>

#include "common/address.h"

namespace weft::ofi {

// A TCP endpoint's listening address, and the completion queue that drives its progress.
struct Listening {
  Address address;
  fid_cq* completions;
};

// Must be called before TCP endpoints are closed. The provider (from 1.17 to at least 2.6) does not
// track a socket that it has accepted but not yet read a request from, and would later follow that
// socket to the freed endpoint. This function shuts down every socket on the endpoints' addresses,
// and polls until the provider has discarded them.
void shutdown_sockets(std::span<const Listening> endpoints) noexcept;

}  // namespace weft::ofi
