// Turns what a link's rails have delivered into their weights.
#pragma once

#include "engine/peer/peer.h"

namespace weft::engine {

// Called at each of the rail watch's rounds.
void weigh_rails(Link& link, std::uint32_t sweeps);

}  // namespace weft::engine
