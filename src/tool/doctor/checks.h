// The checks of `weft doctor` that one node makes by itself, without moving data. Each adds its
// results to `findings`.
#pragma once

#include <optional>

#include "common/settings/settings.h"
#include "tool/doctor/finding.h"

namespace weft::tool::doctor {

// A NIC that Weft would use as a rail.
struct Rail {
  std::string name;
  int rated;     // The speed in Mbit/s that NCCL is told for it.
  bool over_ip;  // True for a network interface that is used through TCP.
};

// Checks the variables of Weft and NCCL, after reading NCCL's configuration files into the
// environment as NCCL would. Returns Weft's settings, or nothing if one has a bad value.
std::optional<Settings> check_settings(Findings& findings);
// Returns the path of the copy of Weft that NCCL would load, or an empty string if NCCL would load
// another plugin or none.
std::string check_plugin(Findings& findings);
// Returns the version of the NCCL on the library path, such as 22907 for 2.29.7, or 0 if there is
// none.
int nccl_version();
// Checks the tuner that NCCL would load, and its tables. Returns a phrase that is the same on any
// two nodes whose tuners choose alike.
std::string check_tuner(Findings& findings);
// Checks libfabric, the NICs, the GPU and the memory limits. Returns the NICs that Weft would use
// as rails, of which there are none if Weft could not start.
std::vector<Rail> check_host(const Settings& settings, bool with_gpu, Findings& findings);

}  // namespace weft::tool::doctor
