#include "platform/host.h"

#include <hwloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <memory>
#include <system_error>

#include "base/error.h"
#include "base/format.h"

namespace weft::platform {
namespace {

using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

Topology load_topology() {
  hwloc_topology_t handle = nullptr;
  if (hwloc_topology_init(&handle) != 0) throw std::bad_alloc();
  Topology topology(handle, hwloc_topology_destroy);
  hwloc_topology_set_io_types_filter(handle, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  // These move the calling thread over every core, start GPU runtimes, or probe X displays.
  for (const char* component : {"x86", "cuda", "nvml", "opencl", "rsmi", "levelzero", "gl"}) {
    hwloc_topology_set_components(handle, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  if (hwloc_topology_load(handle) != 0) {
    throw SetupError(Blame::system,
                     formatted("hwloc could not read this machine's topology ({})",
                               std::generic_category().message(errno)),
                     "check that /sys is mounted, and any HWLOC_ variables");
  }
  return topology;
}

std::string pci_path(const hwloc_obj& device) {
  if (!device.parent || device.parent->type != HWLOC_OBJ_PCI_DEVICE) return {};
  const auto& pci = device.parent->attr->pcidev;
  std::error_code absent;  // Then the path is empty.
  return std::filesystem::canonical(formatted("/sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.{:x}",
                                              pci.domain, pci.bus, pci.dev, pci.func),
                                    absent);
}

}  // namespace

Host survey_host() {
  const Topology topology = load_topology();
  Host host;
  for (hwloc_obj_t device = nullptr; (device = hwloc_get_next_osdev(topology.get(), device));) {
    const auto type = device->attr->osdev.type;
    const bool rdma = type == HWLOC_OBJ_OSDEV_OPENFABRICS;
    if (!device->name || (!rdma && type != HWLOC_OBJ_OSDEV_NETWORK)) continue;
    if (rdma) host.rdma_nics.emplace_back(device->name);
    host.pci_paths[device->name] = pci_path(*device);
  }
  return host;
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

int interface_speed(const std::string& name) {
  int speed = 0;
  std::ifstream("/sys/class/net/" + name + "/speed") >> speed;
  return std::max(speed, 0);
}

}  // namespace weft::platform
