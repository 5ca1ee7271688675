// What the net plugin's calls tell Weft's profiler plugin.
#pragma once

namespace weft::plugin::api {

// Call this when NCCL finalizes a communicator's net context.
void note_net_finalize();

}  // namespace weft::plugin::api
