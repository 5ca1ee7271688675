// What this machine has, as far as choosing and describing devices needs it.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace weft::platform {

struct Host {
  std::vector<std::string> rdma_nics;
  std::map<std::string, std::string> pci_paths;  // By the name of a NIC or an interface.
};

Host survey_host();  // Throws SetupError.

std::string host_name();

// In Mbit/s; 0 if the interface does not say.
int interface_speed(const std::string& name);

}  // namespace weft::platform
