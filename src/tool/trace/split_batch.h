// Divides the transfers of calls that were enqueued together among those calls.
#pragma once

#include <map>
#include <vector>

#include "tool/trace/join.h"

namespace weft::tool::trace {

// Calls that were enqueued without a pause in the transfers, and all the transfers that they
// caused.
struct UnitedBatch {
  // The calls of each process, in order.
  std::map<std::size_t, std::vector<NcclCall>> calls;
  // The transfers, with those of each connection next to each other.
  std::vector<TransferRef> transfers;
};

// Returns one collective for each call. Two successive calls stay in one collective unless every
// connection shows where the first ends. Of each member's times, only `called` is set.
std::vector<JoinedCollective> split_batch(const UnitedBatch& batch,
                                          const std::vector<Process>& processes);

}  // namespace weft::tool::trace
