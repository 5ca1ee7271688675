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

// Shuts down every socket on the endpoints' addresses, and polls until the provider has discarded
// them. Call it before closing TCP endpoints. The provider (from 1.17 to at least 2.6) does not
// track a socket that it has accepted but not yet read a request from, so a later event on that
// socket would make it use the freed endpoint.
void shutdown_sockets(std::span<const Listening> endpoints) noexcept;

}  // namespace weft::ofi
