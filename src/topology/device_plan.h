// Decides which NICs become which of NCCL's devices.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/settings/settings.h"
#include "ofi/discovery.h"
#include "topology/device_facts.h"
#include "topology/host.h"

namespace weft::topology {

struct DevicePlan {
  DeviceFacts facts;
  std::vector<ofi::Nic> rails;
  std::optional<ofi::Nic> standby;     // One more rail, of which NCCL knows nothing.
  std::vector<std::string> gpus;       // The addresses of those that it is nearest to.
  std::set<std::string> distant_gpus;  // Those of them that it is not beside.
  bool chosen_by_user = false;
};

// `interfaces` is NCCL_SOCKET_IFNAME. Throws SetupError rather than return no device.
std::vector<DevicePlan> plan_devices(const ofi::Discovery& found, const Host& host,
                                     const RailGroups& groups, std::string_view interfaces);

// Empty, unless TCP was not asked for and is all that an instance type with EFA has.
std::string missing_efa_warning(const std::vector<DevicePlan>& plans, const Host& host);

// The device that NCCL's makeVDevice asks for, to be numbered after `plans`. `members` are indices
// into those. Throws SetupError if they cannot be one device.
DevicePlan fuse_devices(std::span<const DevicePlan> plans, std::span<const int> members,
                        const Host& host);

}  // namespace weft::topology
