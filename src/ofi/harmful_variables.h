// Guards against the values of libfabric's variables that would make it abort, hang or give wrong
// completions under Weft.
#pragma once

#include <cstdint>

namespace weft::ofi {

// The part of libfabric that a job uses, or that a variable acts on.
enum class FabricPart : std::uint8_t { efa_direct, efa_fabric, tcp, all };

// Unsets each variable that has a harmful value, and logs a warning for it. This must be called
// before libfabric starts. The variables stay unset, so that any later look at the environment
// finds what libfabric has read.
void unset_harmful_variables();

// Throws SetupError if a variable that acts on `used` still has a harmful value, which happens when
// the application has started libfabric before Weft could unset it.
void refuse_harmful_variables(FabricPart used);

}  // namespace weft::ofi
