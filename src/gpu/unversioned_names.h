// libfabric opens CUDA's libraries by their unversioned names, which only CUDA's development
// packages install. Without those names it offers no GPU memory.
#pragma once

#include <string>

namespace weft::gpu {

// Makes each unversioned name that is missing lead to the versioned library, within this process.
// Call it before libfabric starts.
void supply_unversioned_names();

// Says that libcudart.so is missing and what to do, or is empty if that name can be opened.
std::string missing_runtime_advice();

}  // namespace weft::gpu
