// Builds the tree of CPUs, PCI switches, GPUs and NICs, and writes it as NCCL's XML.
#include "topology/nccl_topology.h"

#include <algorithm>
#include <map>

#include "common/format.h"
#include "common/text.h"
#include "topology/instance.h"

namespace weft::topology {
namespace {

// The PCI domain of the addresses that Weft invents.
constexpr std::string_view kMadeUpDomain = "feed";

// A GPU or one of Weft's devices in the tree. If `attributes` gives no link speed and width, NCCL
// reads them from sysfs.
struct Leaf {
  std::string numa_node;
  // The addresses of the switches above the leaf, topmost first.
  std::vector<std::string> switches;
  std::string attributes;
  std::string inside;  // The XML that goes inside the leaf's element.
};

// A cpu or pci element of the topology file. NCCL keeps the attributes that the file gives, and
// reads the missing ones from sysfs for the elements that it uses.
struct Element {
  std::string attributes;
  std::string inside;                       // The XML content of an element that has no children.
  std::map<std::string, Element> children;  // The child elements, by PCI address.
};

Leaf leaf_of(const PciDevice& device, Concealed concealed) {
  Leaf leaf{device.numa_node(), device.switches(),
            formatted(R"( class="0x{:04x}00" vendor="0x{:04x}" device="0x{:04x}")", device.class_id,
                      device.vendor, device.model)};
  if (concealed == Concealed::switches && leaf.switches.empty() && !device.root_bus().empty()) {
    leaf.switches = {formatted("{}{}:00.0", kMadeUpDomain, device.root_bus().substr(4))};
  }
  return leaf;
}

// Returns the attributes of a PCIe link that can carry `speed` Mbit/s. The link has 16 lanes of the
// oldest generation from PCIe 3 to PCIe 6 that is fast enough, or else more lanes of PCIe 6.
std::string link_for(int speed) {
  int transfers = 8;
  int lanes = 16;
  while (transfers * 1000LL * lanes < speed) (transfers < 64 ? transfers : lanes) *= 2;
  return formatted(R"( link_speed="{}.0 GT/s PCIe" link_width="{}")", transfers, lanes);
}

// Returns the link_width attribute of a GPU or a switch. The file must give it, because NCCL reads
// widths from sysfs only for the rank's own GPU, the NICs and the elements above them. From NCCL
// 2.28, fusing NICs fails unless every other element beneath their common parent has a width too.
std::string width_of(const std::string& address, const Host& host) {
  constexpr int kWidthThatNcclAssumes = 16;
  const auto known = host.link_widths.find(address);
  return formatted(R"( link_width="{}")",
                   known == host.link_widths.end() ? kWidthThatNcclAssumes : known->second);
}

// Whether the device needs an invented PCI address. It does if it is a network interface with no
// real address, such as veth, and the user has asked for fusion. NCCL could not otherwise place a
// device that is fused from it in its topology.
bool needs_made_up_address(const DevicePlan& plan) {
  return plan.rails.front().over_ip && plan.facts.pci_path.empty() && fusion_is_asked_for();
}

// Adds a leaf for each device that needs an invented PCI address. The leaf holds the device's name,
// by which NCCL finds it. NCCL treats interfaces with no address as ports of one card. To keep that
// so, each 16 invented addresses differ only in the last digit, as those of a card's ports do. Each
// leaf's link is as fast as all the devices together, so that it limits no fused device.
void add_made_up_nics(std::map<std::string, Leaf>& leaves, const Host& host,
                      const std::vector<DevicePlan>& plans) {
  int total_speed = 0;
  for (const DevicePlan& plan : plans) total_speed += plan.facts.speed;
  unsigned count = 0;
  for (const DevicePlan& plan : plans) {
    if (!needs_made_up_address(plan)) continue;
    leaves[formatted("{}:ff:{:02x}.{:x}", kMadeUpDomain, count / 16, count % 16)] = {
        .numa_node = host.numa_nodes.empty() ? "" : host.numa_nodes.front(),
        .attributes = R"( class="0x020000")" + link_for(total_speed),
        .inside = formatted(R"(<nic><net name="{}"/></nic>)", plan.facts.name)};
    ++count;
  }
}

// Makes a leaf stand for all the NICs of a device. The leaf moves up to the lowest switch that the
// NICs share, and gets one link that is as fast as all of them together.
void widen(Leaf& leaf, const DevicePlan& plan, const Host& host, Concealed concealed) {
  for (const Nic& rail : plan.rails) {
    if (const PciDevice* nic = host.find_nic(rail.pci_address, rail.device)) {
      leaf.switches.resize(shared_depth(leaf.switches, leaf_of(*nic, concealed).switches));
    }
  }
  leaf.attributes += link_for(plan.facts.speed);
}

std::map<std::string, Leaf> leaves_of(const Host& host, const std::vector<DevicePlan>& plans,
                                      Concealed concealed) {
  const auto& nodes = host.numa_nodes;
  const bool spreading = concealed == Concealed::numa_nodes && !nodes.empty();
  std::map<std::string, Leaf> leaves;
  for (std::size_t i = 0; i < host.gpus.size(); ++i) {
    if (host.gpus[i].hidden) continue;
    Leaf& leaf = leaves[host.gpus[i].address] = leaf_of(host.gpus[i], concealed);
    leaf.attributes += width_of(host.gpus[i].address, host);
    if (spreading && leaf.numa_node.empty())
      leaf.numa_node = nodes[i * nodes.size() / host.gpus.size()];
  }
  for (const DevicePlan& plan : plans) {
    const PciDevice* nic = host.find_nic(plan.rails.front().pci_address, plan.rails.front().device);
    if (!nic || needs_made_up_address(plan)) continue;
    Leaf leaf = leaf_of(*nic, concealed);
    if (spreading && leaf.numa_node.empty()) leaf.numa_node = nodes.back();
    if (plan.rails.size() > 1) widen(leaf, plan, host, concealed);
    leaves.emplace(nic->address, std::move(leaf));
  }
  add_made_up_nics(leaves, host, plans);
  return leaves;
}

// Makes text safe as an attribute's value by dropping special characters, because NCCL's parser has
// no escapes. Returns `otherwise` if nothing is left.
std::string word(std::string text, const char* otherwise) {
  std::erase_if(text, [](char c) { return c < '0' || c > 'z' || c == '<' || c == '>'; });
  return text.empty() ? otherwise : text.substr(0, 32);
}

// Returns the attributes of a cpu element. NCCL attaches a NIC that has no PCI path to the first
// cpu element without filling that element in, and then fails if these attributes are missing.
std::string processor_attributes(const Processor& processor) {
  std::string architecture = word(processor.architecture, "x86_64");
  if (architecture == "aarch64") architecture = "arm64";
  return formatted(R"( arch="{}" vendor="{}" familyid="{}" modelid="{}")", architecture,
                   word(processor.vendor, "unknown"), word(processor.family, "0"),
                   word(processor.model, "0"));
}

void write_children(const Element& parent, std::size_t indent, std::string& xml) {
  for (const auto& [address, child] : parent.children) {
    xml.append(indent, ' ') += formatted(R"(<pci busid="{}"{})", address, child.attributes);
    if (child.children.empty()) {
      xml += child.inside.empty() ? "/>\n" : formatted(">{}</pci>\n", child.inside);
      continue;
    }
    xml += ">\n";
    write_children(child, indent + 2, xml);
    xml.append(indent, ' ') += "</pci>\n";
  }
}

}  // namespace

bool fusion_is_asked_for() {
  const std::string level = environment("NCCL_NET_MERGE_LEVEL");
  return (!level.empty() && !iequals(level, "LOC")) || !environment("NCCL_NET_FORCE_MERGE").empty();
}

std::string nccl_topology(const Host& host, const std::vector<DevicePlan>& plans) {
  const Concealed concealed = instance_of(host.product).concealed;
  const bool needed = std::ranges::any_of(plans, [&](const DevicePlan& plan) {
    const Nic& first = plan.rails.front();
    return !first.over_ip && host.find_nic(first.pci_address, first.device) &&
           (plan.rails.size() > 1 || concealed != Concealed::nothing);
  });
  if (!needed && std::ranges::none_of(plans, needs_made_up_address)) return {};

  // Every NUMA node is listed, even one with no GPU or NIC. Before 2.27, NCCL mistakes a NUMA node
  // that it has to add to the file's topology for one of another host.
  std::map<std::string, Element> nodes;
  for (const std::string& node : host.numa_nodes) nodes[node];
  // If sysfs shows no GPU, NCCL puts the rank's GPU on NUMA node -1, so that node is listed too.
  if (host.gpus.empty()) nodes["-1"];
  for (const auto& [address, leaf] : leaves_of(host, plans, concealed)) {
    Element* parent = &nodes[leaf.numa_node.empty() ? "-1" : leaf.numa_node];
    for (const std::string& bridge : leaf.switches) {
      parent = &parent->children[bridge];
      parent->attributes = R"( class="0x060400")";
      // An invented switch gets a PCIe 3 link, which is what the hidden switches of p4d have.
      parent->attributes +=
          bridge.starts_with(kMadeUpDomain) ? link_for(0) : width_of(bridge, host);
    }
    parent->children[address] = {leaf.attributes, leaf.inside};
  }
  std::string xml = "<system version=\"1\" name=\"Weft\">\n";
  for (const auto& [number, node] : nodes) {
    xml += formatted("  <cpu numaid=\"{}\"{}>\n", number, processor_attributes(host.processor));
    write_children(node, 4, xml);
    xml += "  </cpu>\n";
  }
  return xml + "</system>\n";
}

}  // namespace weft::topology
