// Builds imaginary machines for tests: their XML as lstopo would write it, and the EFA NICs that
// libfabric would list on them.
#pragma once

#include <string>
#include <vector>

#include "common/format.h"
#include "topology/device_plan.h"

namespace weft::test {

// One PCI root bus. A machine's first bus has the number 0x10, its second 0x20, and so on. A bus's
// NICs have lower addresses than its GPUs.
struct Bus {
  unsigned nics = 0, gpus = 0;
  bool has_switch = true;
};

class Machine {
 public:
  // Builds a machine with two CPU packages, and gives the first half of `buses` to one and the rest
  // to the other. If there is only one bus, it belongs to neither package. `product` is the
  // instance type.
  explicit Machine(const std::vector<Bus>& buses, const std::string& product = "") {
    std::string parts[3];
    for (unsigned i = 0; i < buses.size(); ++i) {
      parts[buses.size() == 1 ? 2 : i * 2 / buses.size()] += root_bus((i + 1) * 16, buses[i]);
    }
    const std::string inside = formatted(R"(<info name="DMIProductName" value="{}"/>)", product) +
                               package(0, parts[0]) + package(1, parts[1]) + parts[2];
    xml =
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n"
        "<topology version=\"2.0\">\n" +
        object("Machine", sets(0, 3), inside) + "</topology>\n";
    host = topology::read_host(xml, "the generated machine");
  }

  std::vector<topology::DevicePlan> plan(const RailGroups& groups = {}) const {
    return topology::plan_devices({.nics = nics}, host, groups, "");
  }

  // Hides the NICs from `first` up to `end` from libfabric but leaves them in sysfs, as a container
  // does.
  void withhold_nics(std::ptrdiff_t first, std::ptrdiff_t end) {
    nics.erase(nics.begin() + first, nics.begin() + end);
  }

  std::string xml;
  topology::Host host;
  std::vector<topology::Nic> nics;  // The NICs are named e0, e1 and so on, in bus order.

 private:
  static std::string object(const char* type, const std::string& attributes,
                            const std::string& inside = "") {
    return formatted("<object type=\"{}\" {}>\n{}</object>\n", type, attributes, inside);
  }

  static std::string sets(unsigned index, unsigned mask) {
    return formatted(R"(os_index="{0}" cpuset="{1:#x}" complete_cpuset="{1:#x}" )"
                     R"(nodeset="{1:#x}" complete_nodeset="{1:#x}")",
                     index, mask);
  }

  static std::string package(unsigned index, const std::string& buses) {
    const std::string own = sets(index, 1U << index);
    return object("Package", own,
                  R"(<info name="CPUVendor" value="AuthenticAMD"/>)" + object("NUMANode", own) +
                      object("PU", own) + buses);
  }

  static std::string address(unsigned bus, unsigned slot) {
    return formatted("0000:{:02x}:{:02x}.0", bus, slot);
  }

  static std::string pci(const std::string& address, const char* kind) {
    return formatted(R"(pci_busid="{}" pci_type="{} [0000:0000] 00")", address, kind);
  }

  static std::string bridge(const std::string& address, unsigned below, const std::string& inside) {
    return object("Bridge",
                  formatted(R"(bridge_type="1-1" bridge_pci="0000:[{0:02x}-{0:02x}]" {1})", below,
                            pci(address, "0604 [1d0f:0200]")),
                  inside);
  }

  std::string nic(const std::string& address) {
    const std::string name = formatted("e{}", nics.size());
    nics.push_back({.name = name + "-rdm",
                    .provider = "efa",
                    .family = "efa-direct",
                    .device = name,
                    .pci_address = address,
                    .speed = 100'000});
    return object("PCIDev", pci(address, "0200 [1d0f:efa1]"),
                  object("OSDev", formatted(R"(name="{}" osdev_type="3")", name)));
  }

  std::string root_bus(unsigned number, const Bus& bus) {
    std::string inside;
    for (unsigned i = 0; i < bus.nics + bus.gpus; ++i) {
      const std::string at = bus.has_switch ? address(number + 3 + i, 0) : address(number, i);
      const std::string device =
          i < bus.nics ? nic(at) : object("PCIDev", pci(at, "0302 [10de:2330]"));
      inside += bus.has_switch ? bridge(address(number + 2, i), number + 3 + i, device) : device;
    }
    if (bus.has_switch) {
      inside = bridge(address(number, 0), number + 1,
                      bridge(address(number + 1, 0), number + 2, inside));
    }
    // Each bus also gets a console and a NIC that is not EFA, which planning must ignore.
    inside += object("PCIDev", pci(address(number, 30), "0300 [1d0f:1111]")) +
              object("PCIDev", pci(address(number, 31), "0200 [1d0f:ec20]"));
    return object(
        "Bridge",
        formatted(R"(bridge_type="0-1" bridge_pci="0000:[{:02x}-{:02x}]")", number, number + 15),
        inside);
  }
};

inline Machine p5() { return Machine(std::vector<Bus>(8, {4, 1}), "p5.48xlarge"); }
inline Machine p5en() { return Machine(std::vector<Bus>(4, {4, 2}), "p5en.48xlarge"); }
inline Machine p4d() { return Machine(std::vector<Bus>(4, {1, 2, false}), "p4d.24xlarge"); }
inline Machine g5() { return Machine({{1, 8, false}}, "g5.48xlarge"); }

}  // namespace weft::test
