// Everything that `weft trace` works out from a recording.
#pragma once

#include <vector>

#include "tool/trace/breakdown.h"
#include "tool/trace/collectives.h"
#include "tool/trace/timeline.h"

namespace weft::tool::trace {

struct Analysis {
  // Every index of a process in the other members refers to this list.
  std::vector<Process> processes;
  std::vector<Failure> failures;
  // See Recording::unlabelled.
  std::uint64_t unlabelled = 0;
  Breakdown breakdown;

  // The nodes, NICs and routes that are slow over the whole recording.
  SlowHardware hardware;
  // The number of nodes that have a link that could be measured.
  std::size_t measured_nodes = 0;

  // The collectives in the order of their starts. Empty if the reports have no ranges of NCCL's.
  std::vector<Collective> collectives;
  // The ranks and nodes whose late starts matter over the whole recording.
  std::vector<LateStart> late;
  // The number of transfers that belong to no collective.
  std::size_t without_collective = 0;
  // The timeline of the first of slowest_collectives(), or else of the slowest transfer.
  Timeline timeline;
};

// `slowest` is the number of transfers to keep in Breakdown::slowest.
Analysis analyse(Recording recording, std::size_t slowest);

}  // namespace weft::tool::trace
