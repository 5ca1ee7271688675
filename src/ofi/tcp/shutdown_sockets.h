#pragma once

#include <rdma/fi_eq.h>

#include <span>

#include "common/address.h"

namespace weft::ofi {

struct Listening {
  Address address;
  fid_cq* completions;
};

// Must precede closing a TCP endpoint. The provider (1.17 to 2.6 at least) does not track a socket
// that it has accepted but not yet read a request from, and would later follow that socket to the
// freed endpoint. So end every socket on these addresses, and let the provider discard them.
void shutdown_sockets(std::span<const Listening> endpoints) noexcept;

}  // namespace weft::ofi
