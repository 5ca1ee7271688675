// What NCCL is told of a device.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "ofi/discovery.h"
#include "topology/host.h"

namespace weft::topology {

struct DeviceFacts {
  std::string name;      // Unique, since NCCL merges devices that share one.
  std::string pci_path;  // May be empty.
  std::uint64_t guid = 0;
  int speed = 0;      // Mbit/s.
  float latency = 0;  // Microseconds.
  int rail_id = -1;   // As NCCL means these two; -1 is unknown.
  int plane_id = -1;
  std::uint32_t max_message = 0;
};

DeviceFacts facts_of(const std::string& name, std::span<const ofi::Nic> rails, const Host& host);

}  // namespace weft::topology
