// WEFT_ALL_TO_ALL_LL, which makes NCCL use LL on a connection of its own for small sends and
// receives.
#pragma once

namespace weft::plugin {

// Sets NCCL's variables for that, and returns whether NCCL will see them. Otherwise it warns of why
// the setting has no effect. Call it during init: NCCL reads each variable once in a process, at
// the earliest while it connects its first communicator.
bool apply_all_to_all_option(bool nic_suits_ll);

}  // namespace weft::plugin
