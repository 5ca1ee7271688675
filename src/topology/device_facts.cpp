// Works out a device's speed, PCI path and GUID from its NICs.
#include "topology/device_facts.h"

#include <algorithm>

#include "common/limits.h"
#include "topology/instance.h"
#include "topology/kernel_files.h"

namespace weft::topology {
namespace {

// The speed in Mbit/s that NCCL itself assumes for an unknown NIC.
constexpr int kAssumedSpeed = 10'000;

int speed_of(const Nic& nic, const Host& host) {
  const int known = instance_of(host.product).nic_speed;
  if (nic.efa() && known > 0) return known;
  const int reported = nic.over_ip ? interface_speed(nic.name) : nic.speed;
  if (reported > 0) return reported;
  // No speed was reported, as libfabric 1.22 reports none for an EFA NIC of more than 100 Gbit/s.
  // The NIC's PCI model may still give its speed.
  const PciDevice* device = host.find_nic(nic.pci_address, nic.device);
  const int rated = device ? rated_speed(host, *device) : 0;
  return rated > 0 ? rated : kAssumedSpeed;
}

std::string pci_path_of(const Nic& nic, const Host& host) {
  const PciDevice* device = host.find_nic(nic.pci_address, nic.device);
  if (device && !device->sysfs_path.empty()) return device->sysfs_path;
  const auto path = host.pci_paths.find(nic.device);
  return path == host.pci_paths.end() ? "" : path->second;
}

}  // namespace

DeviceFacts facts_of(const std::string& name, std::span<const Nic> rails, const Host& host) {
  DeviceFacts facts{.name = name,
                    .pci_path = pci_path_of(rails.front(), host),
                    // The GUID is the same in all of a host's processes, and differs between hosts.
                    .guid = std::hash<std::string>{}(host_name() + boot_id() + name),
                    .max_message = kMaxMessage};
  if (rails.front().efa()) {
    facts.latency = instance_of(host.product).latency;
    // A plane, to NCCL, is a set of NICs that can reach each other. Every EFA NIC can reach every
    // other, so all are in plane 0.
    facts.plane_id = 0;
  }
  for (const Nic& nic : distinct_nics(rails)) {
    facts.speed += speed_of(nic, host);
    facts.max_message =
        static_cast<std::uint32_t>(std::min<std::size_t>(facts.max_message, nic.max_message));
  }
  return facts;
}

}  // namespace weft::topology
