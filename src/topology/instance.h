// The facts about each EC2 instance type that cannot be discovered on the machine itself.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "topology/host.h"

namespace weft::topology {

// Flags that each stand for a group of NCCL variables, to which apply_nccl_defaults gives values.
enum NcclDefaults : std::uint8_t {
  kLargeBuffers = 1,
  kLargeNvlsChunks = 2,
  kNoForcedFlush = 4,
  kOneDevicePerGpu = 8,
};

// The part of the real PCI topology that the hypervisor hides from the guest.
enum class Concealed : std::uint8_t {
  nothing,
  // The PCIe switches are hidden. What the guest sees as a root bus is really a switch.
  switches,
  // The devices' NUMA nodes are hidden. The GPUs are really spread evenly over the nodes in bus
  // order, and the NIC is on the last node.
  numa_nodes,
};

struct Instance {
  // The shell pattern for the instance types that this describes, such as "p5en.*". It is empty for
  // a machine that Weft does not know.
  std::string_view types;
  // How many EFA NICs the instance has when it is launched with all of them, or 0 if that is not
  // known.
  int nics = 0;
  float latency = 75;  // EFA's latency, in microseconds.
  unsigned nccl_defaults = 0;
  // True if the NICs write each 128-byte line in order although libfabric does not promise it, so
  // that Weft may still allow NCCL's LL128 protocol. libfabric withholds that promise because the
  // same bytes can land twice.
  bool exempt_from_ordering_flag = false;
  // Each NIC's speed in Mbit/s where the driver or libfabric misreports it, and otherwise 0.
  int nic_speed = 0;
  // True if NICs with no GPU close to them in the PCI tree are left unused.
  bool skips_nics_without_gpu = false;
  // True if GPUDirect is not to be expected, because AWS does not offer it on this type.
  bool lacks_gpu_direct = false;
  Concealed concealed = Concealed::nothing;
  // The name of the tuner's default table for this type, or empty if it has none.
  std::string_view tuning{};
};

// Looks up the instance type that Host::product names, in any case. A type that is newer than
// Weft's table gets the defaults of its family.
Instance instance_of(std::string_view product);

// Returns an EFA NIC's speed in Mbit/s, going by the instance type or else by the NIC's generation.
// Returns 0 if neither tells.
int rated_speed(const Host& host, const PciDevice& nic);

// Returns how many EFA NICs of its instance type are missing from the host's PCI bus.
int missing_nics(const Host& host);

// Sets each of the instance type's NCCL variables that the user has not set, and returns the
// changes as NAME=VALUE. Call it during the plugin's init: NCCL has copied its configuration files
// into the environment by then, and reads these variables only afterwards.
std::vector<std::string> apply_nccl_defaults(const Instance& instance);

}  // namespace weft::topology
