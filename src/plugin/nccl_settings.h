// NCCL's settings, read as the NCCL that has loaded Weft reads them. NCCL copies its nccl.conf
// files into the environment before it loads a plugin, so their values are included. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace weft::plugin {

// Returns the exact text of a setting, from NCCL's environment plugin if one is loaded. The text is
// not trimmed, because NCCL trims nothing.
std::optional<std::string> nccl_setting(const char* name);

// Returns the value of a numeric setting, or `otherwise` if it is unset, empty or out of range. As
// in NCCL, text that is not a number, such as "yes", counts as 0.
std::int64_t nccl_number(const char* name, std::int64_t otherwise);

}  // namespace weft::plugin
