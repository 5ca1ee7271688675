// Surveys a machine with hwloc.
#include "topology/host.h"

#include <hwloc.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <system_error>

#include "common/error.h"
#include "common/format.h"
#include "common/settings/settings.h"
#include "common/text.h"
#include "topology/kernel_files.h"

namespace weft::topology {
namespace {

using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

Topology new_topology() {
  hwloc_topology_t handle = nullptr;
  if (hwloc_topology_init(&handle) != 0) throw std::bad_alloc();
  Topology topology(handle, hwloc_topology_destroy);
  hwloc_topology_set_io_types_filter(handle, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  // The topology includes the cores and NUMA nodes that this process may not use, so that processes
  // which are confined to different cores still agree on where the devices are.
  hwloc_topology_set_flags(handle, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  // These hwloc components are disabled because they move the calling thread over every core, start
  // GPU runtimes, or probe X displays.
  for (const char* component : {"x86", "cuda", "nvml", "opencl", "rsmi", "levelzero", "gl"}) {
    hwloc_topology_set_components(handle, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  return topology;
}

std::string info(hwloc_obj_t object, const char* name) {
  const char* value = object ? hwloc_obj_get_info_by_name(object, name) : nullptr;
  return std::string(trim(value ? value : ""));
}

std::string address_of(const hwloc_obj_attr_u::hwloc_pcidev_attr_s& pci) {
  return formatted("{:04x}:{:02x}:{:02x}.{:x}", pci.domain, pci.bus, pci.dev, pci.func);
}

Ancestry ancestry_of(hwloc_topology_t topology, hwloc_obj_t device) {
  Ancestry steps(kRootDepth);
  hwloc_obj_t above = device->parent;
  for (; hwloc_obj_type_is_io(above->type); above = above->parent) {
    if (above->type != HWLOC_OBJ_BRIDGE) continue;
    const auto& bridge = above->attr->bridge;
    if (bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI) {
      steps.insert(steps.begin() + kRootDepth, address_of(bridge.upstream.pci));
    } else {
      steps[kRootDepth - 1] = formatted("{:04x}:{:02x}", bridge.downstream.pci.domain,
                                        bridge.downstream.pci.secondary_bus);
    }
  }
  const hwloc_obj* package =
      above->type == HWLOC_OBJ_PACKAGE
          ? above
          : hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_PACKAGE, above);
  if (package) steps.front() = std::to_string(package->logical_index);
  if (above->nodeset && (above->parent || hwloc_bitmap_weight(above->nodeset) == 1)) {
    steps[kNumaDepth - 1] = std::to_string(hwloc_bitmap_first(above->nodeset));
  }
  return steps;
}

PciDevice describe_device(hwloc_topology_t topology, hwloc_obj_t object) {
  const auto& pci = object->attr->pcidev;
  PciDevice device{.address = address_of(pci),
                   .class_id = pci.class_id,
                   .vendor = pci.vendor_id,
                   .model = pci.device_id,
                   .ancestry = ancestry_of(topology, object)};
  for (hwloc_obj_t child = object->io_first_child; child; child = child->next_sibling) {
    if (child->type != HWLOC_OBJ_OS_DEVICE || !child->name) continue;
    const auto type = child->attr->osdev.type;
    if (type == HWLOC_OBJ_OSDEV_OPENFABRICS) device.rdma_names.emplace_back(child->name);
    if (type == HWLOC_OBJ_OSDEV_NETWORK) device.interface_names.emplace_back(child->name);
  }
  return device;
}

// The PCI class alone does not identify a GPU, because a server's console is a display controller
// too. The vendor must match as well.
bool is_gpu(const PciDevice& device) {
  constexpr std::uint16_t kNvidia = 0x10de, kAmd = 0x1002, kDisplay = 0x03, kAccelerator = 0x12;
  return (device.vendor == kNvidia || device.vendor == kAmd) &&
         (device.class_id >> 8 == kDisplay || device.class_id >> 8 == kAccelerator);
}

bool is_nic(const PciDevice& device) {
  constexpr std::uint16_t kNetwork = 0x02;
  return device.class_id >> 8 == kNetwork || !device.rdma_names.empty() ||
         !device.interface_names.empty();
}

// Whether DMI shows an EC2 instance. Those on Nitro, bare metal included, name their vendor. Those
// on Xen have a BIOS version such as "4.11.amazon".
bool is_ec2(hwloc_obj_t machine) {
  return info(machine, "DMISysVendor") == "Amazon EC2" ||
         info(machine, "DMIBIOSVersion").ends_with(".amazon");
}

Host describe_host(hwloc_topology_t topology) {
  hwloc_obj_t machine = hwloc_get_root_obj(topology);
  hwloc_obj_t package = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PACKAGE, 0);
  Host host{.product = info(machine, "DMIProductName"),
            .on_ec2 = is_ec2(machine),
            .processor = {info(machine, "Architecture"), info(package, "CPUVendor"),
                          info(package, "CPUFamilyNumber"), info(package, "CPUModelNumber")}};
  for (hwloc_obj_t node = nullptr;
       (node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node));) {
    host.numa_nodes.push_back(std::to_string(node->os_index));
  }
  for (hwloc_obj_t object = nullptr; (object = hwloc_get_next_pcidev(topology, object));) {
    const PciDevice device = describe_device(topology, object);
    if (!is_gpu(device) && !is_nic(device)) continue;
    std::vector<PciDevice>& list = is_gpu(device) ? host.gpus : host.nics;
    list.insert(std::ranges::upper_bound(list, device.address, {}, &PciDevice::address), device);
  }
  for (hwloc_obj_t device = nullptr; (device = hwloc_get_next_osdev(topology, device));) {
    if (device->name && device->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS) {
      host.rdma_nics.emplace_back(device->name);
    }
  }
  return host;
}

Host survey() {
  const Topology topology = new_topology();
  if (hwloc_topology_load(topology.get()) != 0) {
    throw SetupError(Blame::system,
                     formatted("hwloc could not read this machine's topology ({})",
                               std::generic_category().message(errno)),
                     "check that /sys is mounted, and any HWLOC_ variables");
  }
  Host host = describe_host(topology.get());
  if (const std::string type = setting_value("WEFT_INSTANCE_TYPE"); !type.empty())
    host.product = lower_case(type);
  if (utsname system{}; uname(&system) == 0) host.processor.architecture = system.machine;
  // SYSFS_PATH names a folder to read in place of /sys. libibverbs honours the same variable.
  const std::string sysfs = environment("SYSFS_PATH");
  read_sysfs(host, sysfs.empty() ? "/sys" : sysfs);
  // Hidden GPUs are found from the proc and dev folders beside sysfs. That is skipped if hwloc was
  // given another machine's description and SYSFS_PATH is unset, because this machine's /dev says
  // nothing about that machine's GPUs.
  if (!sysfs.empty() || hwloc_topology_is_thissystem(topology.get())) {
    mark_hidden_gpus(host, sysfs + "/..");
  }
  return host;
}

}  // namespace

const PciDevice* Host::find_nic(const std::string& address, const std::string& name) const {
  const auto found = std::ranges::find_if(nics, [&](const PciDevice& nic) {
    if (!address.empty()) return nic.address == address;
    return std::ranges::count(nic.rdma_names, name) +
               std::ranges::count(nic.interface_names, name) >
           0;
  });
  return found == nics.end() ? nullptr : &*found;
}

const Host& survey_host() {
  // The description is never destroyed, because NCCL's threads can outlive main.
  static const Host* const host = new Host(survey());
  return *host;
}

Host read_host(const std::string& xml, const std::string& origin) {
  const Topology topology = new_topology();
  if (hwloc_topology_set_xmlbuffer(topology.get(), xml.c_str(), static_cast<int>(xml.size() + 1)) !=
          0 ||
      hwloc_topology_load(topology.get()) != 0) {
    throw SetupError(Blame::usage, formatted("hwloc cannot read {}", origin),
                     "write it again with `lstopo FILE.xml`, adding `--export-xml-flags v2` from "
                     "hwloc 3 on; HWLOC_XML_VERBOSE=1 shows what is wrong");
  }
  return describe_host(topology.get());
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace weft::topology
