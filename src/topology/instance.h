// What is known of each EC2 instance type, and cannot be asked of the machine.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "topology/host.h"

namespace weft::topology {

// Sets of NCCL's variables.
enum NcclDefaults : std::uint8_t {
  kLargeBuffers = 1,
  kLargeNvlsChunks = 2,
  kNoForcedFlush = 4,
  kOneDevicePerGpu = 8,
};

// What the hypervisor keeps from the guest.
enum class Concealed : std::uint8_t {
  nothing,
  switches,    // Each root bus is really a PCIe switch.
  numa_nodes,  // The GPUs are spread evenly over the nodes in bus order; the NIC is on the last.
};

struct Instance {
  std::string_view type;  // The family's largest size; empty for any other machine.
  float latency = 75;     // Of EFA, in microseconds.
  unsigned nccl_defaults = 0;
  // Its NICs keep 128-byte order, but withhold the flag because the same bytes can land twice.
  bool exempt_from_ordering_flag = false;
  int nic_speed = 0;  // Mbit/s, where drivers or libfabric misreport it.
  bool skips_nics_without_gpu = false;
  Concealed concealed = Concealed::nothing;
};

// `product` is Host::product. A family's smaller sizes share only its latency.
Instance instance_of(std::string_view product);

// An EFA NIC's Mbit/s, going by the instance type or else its generation; 0 if neither tells.
int rated_speed(const Host& host, const PciDevice& nic);

std::string known_instance_types();  // For a message.

// Sets each of the instance's NCCL variables that is not set, and returns those as NAME=VALUE.
// NCCL has copied its configuration files into the environment before it calls a plugin's init, and
// reads these variables only afterwards.
std::vector<std::string> apply_nccl_defaults(const Instance& instance);

}  // namespace weft::topology
