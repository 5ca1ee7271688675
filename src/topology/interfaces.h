// Tells the network interfaces that lead to other hosts from those that serve only this one, such
// as the bridges of container runtimes.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace weft::topology {

struct Interface {
  std::string name;
  int index = 0;
  // The kernel's kind for a virtual interface, such as "bridge" or "veth". Empty for a NIC.
  std::string kind{};
  int master = 0;  // The index of the bridge or bond that the interface belongs to, or 0.
  bool loopback = false, running = true, has_default_route = false;
};

// Lists the interfaces of this process's network namespace. Gives none if the kernel does not
// answer.
std::vector<Interface> list_interfaces();

// Returns the names of those of `interfaces` that other hosts probably cannot reach.
std::set<std::string> host_only_interfaces(const std::vector<Interface>& interfaces);

}  // namespace weft::topology
