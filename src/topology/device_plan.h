// Groups NICs into the devices that NCCL is offered.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/settings/settings.h"
#include "topology/device_facts.h"
#include "topology/host.h"
#include "topology/nic.h"

namespace weft::topology {

struct DevicePlan {
  DeviceFacts facts;
  std::vector<Nic> rails;
  // A NIC borrowed from another device, for failover only. NCCL is not told about it.
  std::optional<Nic> standby;
  // The PCI addresses of the GPUs that are expected to use this device, because no other device is
  // nearer to them. GPUs that have the same nearest devices are spread evenly over those devices.
  std::vector<std::string> gpus;
  // The members of `gpus` that are under another PCI root bus than the device or have a nearer NIC,
  // and so reach the device by a slower path.
  std::set<std::string> distant_gpus;
  // The members of `distant_gpus` that would have a nearer NIC if all the machine's NICs were
  // usable. The others are distant by the machine's design.
  std::set<std::string> gpus_missing_their_nic;
  // True if WEFT_RAILS named the rails.
  bool chosen_by_user = false;
};

// Returns a phrase for log lines and reports, such as "2 rails" or "4 rails on 1 NIC".
std::string describe_rails(const DevicePlan& plan);

// Plans all the devices. `groups` is WEFT_RAILS, and `interfaces` is NCCL_SOCKET_IFNAME. Throws
// SetupError rather than return no device.
std::vector<DevicePlan> plan_devices(const Discovery& found, const Host& host,
                                     const RailGroups& groups, std::string_view interfaces);

// Returns a warning if an instance type that has EFA is about to use TCP without the user having
// asked for TCP. Otherwise returns an empty string.
std::string missing_efa_warning(const std::vector<DevicePlan>& plans, const Host& host);

// Plans the fused device that NCCL's makeVDevice asks for, which will be numbered after `plans`.
// `members` are indices into `plans`. Throws SetupError if the members cannot form one device.
DevicePlan fuse_devices(std::span<const DevicePlan> plans, std::span<const int> members,
                        const Host& host);

}  // namespace weft::topology
