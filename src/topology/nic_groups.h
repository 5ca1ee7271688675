// Divides RDMA NICs among the GPUs beside them. The result depends on neither the order of `nics`
// nor which GPUs a process may use, so all of a node's processes agree, as do nodes of one type.
#pragma once

#include <vector>

#include "topology/host.h"
#include "topology/nic.h"

namespace weft::topology {

// The NICs that become the rails of one device.
struct NicGroup {
  std::vector<Nic> rails;
  // The group's index among the groups that the machine would have with all its NICs, or -1 if
  // unknown.
  int position = -1;
};

std::vector<NicGroup> group_nics(const std::vector<Nic>& nics, const Host& host);

}  // namespace weft::topology
