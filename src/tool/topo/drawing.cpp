// Draws the output of `weft topo`: a tree of NUMA nodes and PCI switches, with the GPUs and the
// NCCL devices as its leaves.
#include <algorithm>

#include "common/format.h"
#include "common/text.h"
#include "tool/output/numbers.h"
#include "tool/topo/topo.h"

namespace weft::tool::topo {
namespace {

using output::counted;
using topology::DevicePlan;
using topology::PciDevice;

struct Branch {
  std::string label;
  std::vector<Branch> children;

  // Returns the child whose label is `wanted`, and adds one if there is none.
  Branch& child(const std::string& wanted) {
    const auto found = std::ranges::find(children, wanted, &Branch::label);
    return found != children.end() ? *found : children.emplace_back(Branch{wanted});
  }
};

// Returns the branch under which `device` is drawn, adding its NUMA node, root bus and switches to
// the tree as needed. `device` is null for a NIC that is not on the PCI bus.
Branch& place_of(const PciDevice* device, Branch& machine) {
  if (!device) return machine.child("no PCI address");
  Branch* place = &machine;
  if (!device->numa_node().empty()) place = &place->child("NUMA node " + device->numa_node());
  if (!device->root_bus().empty()) place = &place->child("root bus " + device->root_bus());
  for (const std::string& address : device->switches()) place = &place->child("switch " + address);
  return *place;
}

std::string label_of(const PciDevice& gpu, const std::vector<DevicePlan>& devices) {
  if (gpu.hidden) return formatted("GPU {}, not given to this container", gpu.address);
  std::vector<std::string> nearest;
  for (std::size_t i = 0; i < devices.size(); ++i) {
    if (std::ranges::count(devices[i].gpus, gpu.address) == 0) continue;
    nearest.push_back(
        formatted("{}{}", i, devices[i].distant_gpus.contains(gpu.address) ? " (distant)" : ""));
  }
  return formatted("GPU {} -> device {}", gpu.address, joined(nearest, ", "));
}

std::string label_of(const topology::Nic& rail, const topology::Host& host) {
  const PciDevice* nic = host.find_nic(rail.pci_address, rail.device);
  return nic ? formatted("{} at {}", rail.name, nic->address) : rail.name;
}

void add_device(std::size_t index, const DevicePlan& device, const topology::Host& host,
                Branch& machine) {
  const topology::Nic& first = device.rails.front();
  std::string label =
      formatted("device {}: {}, {}", index, first.provider, topology::describe_rails(device));
  if (device.facts.speed > 0) label += formatted(", {} Gbit/s", device.facts.speed / 1000.0);
  Branch& branch = place_of(host.find_nic(first.pci_address, first.device), machine).child(label);
  for (const topology::Nic& rail : device.rails) branch.children.push_back({label_of(rail, host)});
  if (device.standby) branch.children.push_back({"standby: " + label_of(*device.standby, host)});
}

void write_children(const Branch& parent, const std::string& margin, std::string& text) {
  for (const Branch& child : parent.children) {
    const bool last = &child == &parent.children.back();
    text += formatted("{}{} {}\n", margin, last ? "`--" : "|--", printable(child.label));
    write_children(child, margin + (last ? "    " : "|   "), text);
  }
}

}  // namespace

std::string draw(const Layout& layout) {
  const topology::Host& host = layout.host;
  Branch machine;
  for (const PciDevice& gpu : host.gpus) {
    place_of(&gpu, machine).child(label_of(gpu, layout.devices));
  }
  std::size_t rails = 0;
  for (std::size_t i = 0; i < layout.devices.size(); ++i) {
    add_device(i, layout.devices[i], host, machine);
    rails += layout.devices[i].rails.size();
  }
  std::string text =
      formatted("{}: {}, {} in {}\n", host.product.empty() ? "machine" : printable(host.product),
                counted(std::ranges::count(host.gpus, false, &PciDevice::hidden), "GPU"),
                counted(rails, "rail"), counted(layout.devices.size(), "device"));
  write_children(machine, "", text);
  if (!layout.nccl_defaults.empty()) {
    text += formatted("\nDefaults for NCCL:\n  {}\n", joined(layout.nccl_defaults, "\n  "));
  }
  if (!layout.warning.empty()) text += formatted("\nWarning: {}\n", layout.warning);
  return text;
}

}  // namespace weft::tool::topo
