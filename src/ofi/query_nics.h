// Asks libfabric which NICs support a given mode.
#pragma once

#include <cstdint>
#include <vector>

#include "ofi/discovery.h"

namespace weft::ofi {

// Returns the libfabric flags of the operations that `mode` uses, which serve both as capabilities
// and as the access rights of a registration.
std::uint64_t access_flags(const NicMode& mode);

// Lists the NICs that support `mode`, each with its `mode` field set to it. A null `provider` or
// `fabric` matches any. Throws SetupError.
std::vector<Nic> query_nics(const NicMode& mode, const char* provider = nullptr,
                            const char* fabric = nullptr);

}  // namespace weft::ofi
