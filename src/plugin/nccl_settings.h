// NCCL's settings, read as the NCCL that has loaded Weft reads them. NCCL copies its nccl.conf
// files into the environment before it loads a plugin, so their values are included. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace weft::plugin {

// The exact text of a setting, from NCCL's environment plugin if it has one. NCCL trims nothing.
std::optional<std::string> nccl_setting(const char* name);

// The value of a numeric setting. Text that is no number, such as "yes", is 0 to NCCL.
std::int64_t nccl_number(const char* name, std::int64_t otherwise);

// The name of the tuner that NCCL 2.19 to 2.21 would load, if there is one. This loads its library,
// as NCCL is about to.
std::optional<std::string> tuner_for_2p19_to_2p21();

}  // namespace weft::plugin
