// Decides whether this process may use standing grants, and the small LL sends that finish at once.
// Both rest on how NCCL behaves, and not on its contract with plugins. Thread-safe.
#pragma once

#include <string_view>

#include "common/settings/settings.h"

namespace weft::plugin {

// Returns why Weft's settings, NCCL's release or NCCL's settings rule standing grants out, or an
// empty text if none does. Whether a NIC can carry them is for the engine to say. Call this
// function for each new communicator too, because it remembers settings that NCCL may have cached.
std::string_view obstacle_to_standing_grants(const Settings& settings);

}  // namespace weft::plugin
