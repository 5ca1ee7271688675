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

// Opens a connection to each rank in `send_to` and from each in `receive_from`. Every rank must
// call it. A rank may be listed many times: the k-th entry for rank B in rank A's `send_to` is then
// joined to the k-th entry for A in B's `receive_from`.
Connections open_connections(Job& job, const Net& net, const std::vector<int>& send_to,
                             const std::vector<int>& receive_from);

}  // namespace weft::bench
