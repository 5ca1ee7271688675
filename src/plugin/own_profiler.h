// Has the releases of NCCL that do not look for a profiler in the net plugin load Weft's.
#pragma once

namespace weft::plugin {

// Sets NCCL_PROFILER_PLUGIN for NCCL 2.26 and 2.27, unless they would load a profiler of the
// user's.
void offer_own_profiler();

}  // namespace weft::plugin
