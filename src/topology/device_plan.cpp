// Selects NICs, groups them into devices, and checks the groups that the user or NCCL asks for.
#include "topology/device_plan.h"

#include <algorithm>

#include "common/error.h"
#include "common/format.h"
#include "common/text.h"
#include "topology/gpu_affinity.h"
#include "topology/instance.h"
#include "topology/nic_groups.h"
#include "topology/standby.h"

namespace weft::topology {
namespace {

using Nics = std::vector<Nic>;

template <class Predicate>
Nics filtered(const Nics& nics, Predicate wanted) {
  Nics kept;
  std::ranges::copy_if(nics, std::back_inserter(kept), wanted);
  return kept;
}

// Returns the NIC's name without the suffix "-rdm", which EFA adds to the name of its domain.
std::string_view short_name(const Nic& nic) {
  constexpr std::string_view kSuffix = "-rdm";
  std::string_view name = nic.name;
  if (!nic.over_ip && name.ends_with(kSuffix)) name.remove_suffix(kSuffix.size());
  return name;
}

std::string names_of(const Nics& nics, std::string_view separator) {
  std::vector<std::string_view> names;
  for (const Nic& nic : nics) names.push_back(nic.name);
  return joined(names, separator);
}

// Applies NCCL_SOCKET_IFNAME as NCCL does. The filter lists prefixes of names, each with an
// optional :port. A leading ^ excludes the listed interfaces, and a leading = matches whole names.
Nics allowed_interfaces(const Nics& nics, std::string_view filter) {
  const bool excluding = filter.starts_with('^');
  filter = trim(filter.substr(excluding ? 1 : 0));
  const bool exact = filter.starts_with('=');
  const std::vector<std::string_view> patterns = split(filter.substr(exact ? 1 : 0), ',');
  const auto listed = [&](const Nic& nic) {
    return std::ranges::any_of(patterns, [&](std::string_view pattern) {
      pattern = split(pattern, ':').front();
      return !pattern.empty() && (exact ? nic.name == pattern : nic.name.starts_with(pattern));
    });
  };
  if (!excluding && !filter.empty()) return filtered(nics, listed);

  Nics allowed = filtered(nics, [&](const Nic& nic) { return !listed(nic); });
  const auto prefer = [&](auto wanted) {
    if (Nics better = filtered(allowed, wanted); !better.empty()) allowed = std::move(better);
  };
  prefer([](const Nic& nic) { return !nic.loopback; });
  prefer([](const Nic& nic) { return !nic.host_only; });
  return allowed;
}

Nics automatic_choice(const Discovery& found, const Host& host, std::string_view interfaces) {
  const Nic& best = found.nics.front();
  Nics nics = filtered(found.nics, [&](const Nic& nic) { return nic.provider == best.provider; });
  if (!best.over_ip) return nics;
  if (!host.rdma_nics.empty() && !found.provider_named) {
    throw SetupError(
        Blame::system,
        formatted("this host has RDMA NICs ({}) that Weft cannot use, and TCP would "
                  "be slower than what NCCL may find for them",
                  printable(joined(host.rdma_nics, ", "))),
        "none if NCCL is to use them itself; set FI_PROVIDER=tcp to run Weft over TCP");
  }
  Nics allowed = allowed_interfaces(nics, interfaces);
  if (!allowed.empty()) return allowed;
  throw SetupError(Blame::system,
                   formatted("NCCL_SOCKET_IFNAME={} allows no interface", printable(interfaces)),
                   formatted("name one that is up and has an address: {}", names_of(nics, ", ")));
}

Nics named_rails(const Nics& nics, const std::vector<std::string>& names) {
  Nics rails;
  for (const std::string& name : names) {
    const auto nic = std::ranges::find_if(nics, [&](const Nic& offered) {
      return offered.name == name || short_name(offered) == name;
    });
    if (nic == nics.end()) {
      throw SetupError(
          Blame::usage,
          formatted("WEFT_RAILS names \"{}\", which libfabric does not offer", printable(name)),
          formatted("choose from {}", names_of(nics, ", ")));
    }
    rails.push_back(*nic);
  }
  return rails;
}

// Throws SetupError unless `rails` can form one device. `asker` names, for the message, the setting
// or call that asked for the group.
void check_rails(const Nics& rails, std::string_view asker) {
  if (rails.size() > kMaxRails) {
    throw SetupError(Blame::usage,
                     formatted("{} puts {} rails in one device ({}), and the most is {}", asker,
                               rails.size(), names_of(rails, ", "), kMaxRails),
                     "make smaller groups");
  }
  for (const Nic& nic : rails) {
    if (nic.family == rails.front().family) continue;
    throw SetupError(Blame::usage,
                     formatted("{} puts {} ({}) and {} ({}) in one device", asker,
                               rails.front().name, rails.front().family, nic.name, nic.family),
                     "group only rails of one provider and IP version");
  }
}

void check_device_count(std::size_t count) {
  if (count <= kMaxDevices) return;
  throw SetupError(
      Blame::usage,
      formatted("there are {} devices, and NCCL can number only {}", count, kMaxDevices),
      "choose some with NCCL_SOCKET_IFNAME or WEFT_RAILS");
}

std::string unused_name(const Nics& rails, std::span<const DevicePlan> others) {
  // The name is cut so that a suffix such as #2 stays within the 255 characters that NCCL compares.
  constexpr std::size_t kLongest = 128;
  std::vector<std::string_view> names;
  for (const Nic& nic : rails) names.push_back(short_name(nic));
  const std::string stem = joined(names, "+").substr(0, kLongest);
  std::string name = stem;
  const auto taken = [&](const DevicePlan& other) { return other.facts.name == name; };
  for (unsigned use = 2; std::ranges::any_of(others, taken); ++use) {
    name = formatted("{}#{}", stem, use);
  }
  return name;
}

std::vector<NicGroup> choose_groups(const Discovery& found, const Host& host,
                                    const RailGroups& named, std::string_view interfaces) {
  std::vector<NicGroup> groups;
  for (const auto& names : named) {
    groups.push_back({.rails = named_rails(found.nics, names)});
    check_rails(groups.back().rails, "WEFT_RAILS");
  }
  if (!groups.empty()) return groups;
  const Nics nics = automatic_choice(found, host, interfaces);
  if (!nics.front().over_ip) return group_nics(nics, host);
  for (const Nic& nic : nics) groups.push_back({.rails = {nic}});
  return groups;
}

// EC2 limits one flow to 5 Gbit/s, or to 10 in a cluster placement group, whatever the NIC's speed.
// More flows than this would gain little, since one thread copies all their data, and would make
// every progress pass dearer.
constexpr std::size_t kFlowsOnEc2 = 4;

// Returns the rails of a device whose NICs the user has not chosen. Each rail has its own
// connections, so on EC2 an interface gets several rails. The NICs take turns, so that a peer with
// fewer flows still has its rail i on the same network as ours.
Nics rails_on(const Nics& nics, const Host& host) {
  const auto is_limited = [](const Nic& nic) { return nic.over_ip && !nic.loopback; };
  const std::size_t flows = host.on_ec2 && std::ranges::all_of(nics, is_limited)
                                ? std::min(kFlowsOnEc2, kMaxRails / nics.size())
                                : 1;
  Nics rails;
  for (std::size_t rail = 0; rail < flows * nics.size(); ++rail)
    rails.emplace_back(nics[rail % nics.size()]).flows = static_cast<unsigned>(flows);
  return rails;
}

// Throws SetupError if the NICs are on different NUMA nodes. NCCL cannot place such a device in its
// topology, and would fail the communicator.
void check_one_numa_node(const Nics& rails, const Host& host) {
  std::set<std::string> nodes;
  for (const Nic& rail : rails) {
    if (const auto* nic = host.find_nic(rail.pci_address, rail.device)) {
      nodes.insert(nic->numa_node());
    }
  }
  if (nodes.size() <= 1) return;
  throw SetupError(
      Blame::usage,
      formatted("NCCL's fusion joins NICs of different NUMA nodes ({})", names_of(rails, ", ")),
      "narrow NCCL_NET_MERGE_LEVEL or NCCL_NET_FORCE_MERGE");
}

}  // namespace

std::string describe_rails(const DevicePlan& plan) {
  const std::size_t rails = plan.rails.size(), nics = distinct_nics(plan.rails).size();
  if (nics == rails) return formatted("{} rail{}", rails, rails == 1 ? "" : "s");
  return formatted("{} rails on {} NIC{}", rails, nics, nics == 1 ? "" : "s");
}

std::vector<DevicePlan> plan_devices(const Discovery& found, const Host& host,
                                     const RailGroups& groups, std::string_view interfaces) {
  const std::vector<NicGroup> chosen = choose_groups(found, host, groups, interfaces);
  check_device_count(chosen.size());
  std::vector<DevicePlan> plans;
  for (const NicGroup& group : chosen) {
    DeviceFacts facts = facts_of(unused_name(group.rails, plans), group.rails, host);
    facts.rail_id = group.position;
    plans.push_back({.facts = std::move(facts),
                     .rails = groups.empty() ? rails_on(group.rails, host) : group.rails,
                     .chosen_by_user = !groups.empty()});
  }
  assign_gpus(plans, host);
  assign_standbys(plans, host);
  return plans;
}

std::string missing_efa_warning(const std::vector<DevicePlan>& plans, const Host& host) {
  if (!plans.front().rails.front().over_ip || plans.front().chosen_by_user ||
      !environment("FI_PROVIDER").empty())
    return {};
  // Smaller GPU types are often launched without EFA on purpose.
  if (const Instance instance = instance_of(host.product);
      instance.nics == 0 && (instance.nccl_defaults == 0 || instance.lacks_gpu_direct))
    return {};
  return formatted(
      "this {} shows no EFA NIC, so TCP is used, which is many times slower. Remedy: launch it "
      "with EFA interfaces and load the efa module, or set FI_PROVIDER=tcp",
      printable(host.product));
}

DevicePlan fuse_devices(std::span<const DevicePlan> plans, std::span<const int> members,
                        const Host& host) {
  const std::set<int> distinct(members.begin(), members.end());
  if (distinct.empty() || distinct.size() != members.size() || *distinct.begin() < 0 ||
      *distinct.rbegin() >= std::ssize(plans)) {
    throw SetupError(Blame::caller, "the devices to fuse are none, repeated or unknown",
                     formatted("list different numbers below {}", plans.size()));
  }
  check_device_count(plans.size() + 1);
  DevicePlan fused;
  for (const int member : members) {
    // The member's further flows are left out here, and are shared out anew below.
    const Nics& rails = plans[member].rails;
    std::copy_n(rails.begin(), rails.size() / rails.front().flows, std::back_inserter(fused.rails));
  }
  check_rails(fused.rails, "NCCL's fusion");
  if (members.size() > 1) check_one_numa_node(fused.rails, host);
  if (members.size() == 1) fused.standby = plans[members.front()].standby;
  // NCCL 2.26 calls makeVDevice even for a device that it combines with no other, and tells devices
  // apart by name. A fused device with one member therefore keeps that member's name. With a new
  // name, NCCL would keep both the member and the fused device, and count that NIC's bandwidth
  // twice.
  const std::string name =
      members.size() == 1 ? plans[members.front()].facts.name : unused_name(fused.rails, plans);
  fused.facts = facts_of(name, fused.rails, host);
  fused.chosen_by_user = plans[members.front()].chosen_by_user;
  if (!fused.chosen_by_user) fused.rails = rails_on(fused.rails, host);
  // NCCL removes the members from its topology once they are fused, so the fused device can take
  // the first member's railId without two devices having the same one.
  fused.facts.rail_id = plans[members.front()].facts.rail_id;
  return fused;
}

}  // namespace weft::topology
