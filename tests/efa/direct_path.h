// The NIC's side of libfabric's direct data path, on which the provider writes work requests into
// rings, stores their count in a doorbell, and reads completions from a ring, all without a call.
#pragma once

#include "efa/adapter.h"

namespace efa {

// Each function returns true if it found anything to do. The caller must hold Adapter::mutex.

// Submits the work requests for which the queue pair's doorbell has been rung.
bool fetch_work_requests(QueuePair& pair);
// Writes the completions that are ready into the queue's ring, if it has one.
bool publish_completions(CompletionQueue& queue);

}  // namespace efa
