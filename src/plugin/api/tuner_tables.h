// What the exported tuner needs to know about the net plugin beside it. Thread-safe.
#pragma once

namespace weft::plugin::api {

// Records the outcome of NCCL's latest call of the net plugin's init.
void note_net_init(bool succeeded);

// Records that NCCL has taken Weft as a communicator's network, which shows in its asking for a
// device's properties.
void note_net_in_use();

}  // namespace weft::plugin::api
