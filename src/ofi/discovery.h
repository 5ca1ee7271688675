// Finds the libfabric domains that can carry Weft's protocols.
#pragma once

#include <string>

#include "common/settings/settings.h"
#include "topology/nic.h"

namespace weft::ofi {

using topology::Discovery;
using topology::Nic;
using topology::NicMode;

// Lists the usable NICs, and chooses how to use each. Throws SetupError if there is none.
Discovery discover(const Settings& settings = {});

// Whether Weft's own tests run on this NIC's provider. The plugin warns at start-up if they do not.
bool tested(const Nic& nic);

std::string library_version();

}  // namespace weft::ofi
