// Asks libfabric for one way of working, and describes the NICs that have it.
#pragma once

#include <vector>

#include "ofi/discovery.h"

namespace weft::ofi {

// With null, of any provider. Each NIC is given `mode`. Throws SetupError.
std::vector<Nic> offers(const Mode& mode, const char* provider = nullptr,
                        const char* fabric = nullptr);

}  // namespace weft::ofi
