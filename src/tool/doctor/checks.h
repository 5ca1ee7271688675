// The checks that one node makes by itself, without moving data.
#pragma once

#include <optional>

#include "common/settings/settings.h"
#include "tool/doctor/finding.h"

namespace weft::tool::doctor {

// Reads NCCL's configuration files into the environment first, as NCCL would. Nothing if a value is
// bad.
std::optional<Settings> check_settings(Findings& findings);
// Gives the copy of Weft that NCCL would load, or else nothing.
std::string check_plugin(Findings& findings);
// Gives the names of the rails, or none if Weft could not start.
std::vector<std::string> check_host(const Settings& settings, bool with_gpu, Findings& findings);

}  // namespace weft::tool::doctor
