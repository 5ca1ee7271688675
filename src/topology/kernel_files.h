// What sysfs and /proc say, beyond what hwloc reads.
#pragma once

#include <string>

#include "topology/host.h"

namespace weft::topology {

// Adds each NIC's resolved path, each RDMA NIC's GUID, and the widths of PCIe links.
void read_sysfs(Host& host, const std::string& sysfs);

// sysfs lists every GPU of the machine, even in a container that was given only some. `root` holds
// proc and dev.
void mark_hidden_gpus(Host& host, const std::string& root);

// In Mbit/s; 0 if the interface does not say.
int interface_speed(const std::string& name);

// Differs between machines, even if they have one name.
std::string boot_id();

}  // namespace weft::topology
