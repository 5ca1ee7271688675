// Explains the efa provider's own error codes (prov_errno). libfabric's generic code is not enough,
// because it merges unrelated causes.
#pragma once

#include "common/error.h"

namespace weft::ofi {

struct Explanation {
  Blame blame;
  const char* meaning;
  const char* remedy;
};

// Returns the meaning and remedy of the fault's provider code, or null if Weft does not know the
// code.
const Explanation* explain_efa(Fault fault);

// Whether the fault's provider code is one that a NIC, the network or a closed endpoint can cause,
// so that retransmitting may help. False for a code that Weft does not know.
bool efa_blames_path(Fault fault);

// Whether the fault's provider code blames a peer, as opposed to this host.
bool efa_blames_peer(Fault fault);

// Whether the fault's provider code says that the target's NIC has no such queue pair.
bool efa_target_is_gone(Fault fault);

}  // namespace weft::ofi
