// Opens connections as NCCL's proxy does: all at once, on one thread, without blocking.
#pragma once

#include <vector>

#include "tool/bench/job.h"
#include "tool/bench/net.h"

namespace weft::bench {

struct Connection {
  int peer;
  Owned<loader::Comm> comm;
};

struct Connections {
  std::vector<Connection> sending, receiving;
};

// Collective. A rank may be listed many times: our k-th connection to it is its k-th from us.
Connections open_connections(Job& job, const Net& net, const std::vector<int>& send_to,
                             const std::vector<int>& receive_from);

}  // namespace weft::bench
