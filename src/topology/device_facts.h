// The properties that NCCL is told for each device.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "topology/host.h"
#include "topology/nic.h"

namespace weft::topology {

struct DeviceFacts {
  std::string name;      // Unique among the devices, because NCCL merges devices that share a name.
  std::string pci_path;  // The first NIC's path in sysfs, or empty if it has none.
  std::uint64_t guid = 0;
  int speed = 0;      // The sum over the device's NICs, in Mbit/s.
  float latency = 0;  // In microseconds.
  // NCCL's railId and planeId properties, or -1 if unknown. NCCL's "rail" is a set of devices in
  // the same position on every host, not one of Weft's rails.
  int rail_id = -1;
  int plane_id = -1;
  std::uint32_t max_message = 0;
};

DeviceFacts facts_of(const std::string& name, std::span<const Nic> rails, const Host& host);

}  // namespace weft::topology
