// Asks libfabric which NICs support a given mode.
#pragma once

#include <vector>

#include "ofi/discovery.h"

namespace weft::ofi {

// Lists the NICs that support `mode`, each with its `mode` field set to it. A null `provider` or
// `fabric` matches any. Throws SetupError.
std::vector<Nic> offers(const Mode& mode, const char* provider = nullptr,
                        const char* fabric = nullptr);

}  // namespace weft::ofi
