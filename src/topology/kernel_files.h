// Reads the facts in sysfs and /proc that hwloc does not provide.
#pragma once

#include <string>

#include "topology/host.h"

namespace weft::topology {

// Adds to `host` each NIC's resolved path, each RDMA NIC's GUID, and the widths of the PCIe links.
void read_sysfs(Host& host, const std::string& sysfs);

// Sets `hidden` on each GPU that this process cannot open. sysfs lists every GPU of the machine,
// even in a container that was given only some. `root` is the folder that holds proc and dev.
void mark_hidden_gpus(Host& host, const std::string& root);

// Returns a network interface's speed in Mbit/s, or 0 if the kernel does not give one.
int interface_speed(const std::string& name);

// Returns the kernel's boot id, which tells two machines apart even if they have the same host
// name.
std::string boot_id();

}  // namespace weft::topology
