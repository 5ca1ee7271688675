// Generates the sysfs tree and the hwloc XML topology of an emulated machine.
#include "efa/pci_tree.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <stdexcept>

#include "common/format.h"
#include "common/text.h"

namespace efa {
namespace {

namespace fs = std::filesystem;
using weft::formatted;

constexpr std::uint32_t kAmazon = 0x1d0f, kNvidia = 0x10de;

struct Function {
  int bus, slot;
  std::uint32_t type, vendor, device;
  // The PCIe link's generation and width. Both are zero if the instance type hides them.
  int generation, lanes;

  std::string address() const { return formatted("0000:{:02x}:{:02x}.0", bus, slot); }
  // The link's speed in GT/s. The formula holds for PCIe generation 3 and later.
  int gigatransfers() const { return 1 << generation; }
};

void write(const fs::path& path, const std::string& line) {
  fs::create_directories(path.parent_path());
  if (!(std::ofstream(path) << line << '\n' << std::flush)) {
    throw std::runtime_error(formatted("cannot write {}; free some space there", path.string()));
  }
}

void link(const fs::path& from, const fs::path& to) {
  fs::create_directories(from.parent_path());
  fs::create_directory_symlink(to, from);
}

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : weft::printable(text)) {
    result += c == '&'   ? "&amp;"
              : c == '<' ? "&lt;"
              : c == '>' ? "&gt;"
              : c == '"' ? "&quot;"
                         : std::string{c};
  }
  return result;
}

class Writer {
 public:
  Writer(const Spec& spec, std::uint32_t identity, const fs::path& folder)
      : spec_(spec), shape_(spec.shape), identity_(identity), sys_(folder / "sys") {
    fs::create_directories(sys_ / "bus/pci/drivers/efa");
    write(sys_ / "class/infiniband_verbs/abi_version", "6");
    write(sys_ / "devices/virtual/dmi/id/product_name", shape_.instance);
    link(sys_ / "class/dmi/id", sys_ / "devices/virtual/dmi/id");

    open("Machine", R"(os_index="0" allowed_cpuset="0x3" allowed_nodeset="0x3" )" + sets(3));
    xml_ += formatted("<info name=\"DMIProductName\" value=\"{}\"/>\n", escaped(shape_.instance));
    const int half = (shape_.groups + 1) / 2;
    for (node_ = 0; node_ < 2; ++node_) {
      const std::string place = formatted(R"(os_index="{}" {})", node_, sets(1 << node_));
      open("Package", place);
      open("NUMANode", place + R"( local_memory="1073741824")");
      close();
      open("Core", place);
      open("PU", place);
      close(2);
      for (int i = node_ * half; i < std::min(shape_.groups, (node_ + 1) * half); ++i) add_group(i);
      close();
    }
    close();
    write(folder / "topology.xml",
          "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
          "<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">\n" +
              xml_ + "</topology>");
  }

  PciTree tree;

 private:
  static std::string sets(int bits) {
    return formatted(R"(cpuset="{0:#x}" complete_cpuset="{0:#x}" nodeset="{0:#x}" )"
                     R"(complete_nodeset="{0:#x}")",
                     bits);
  }
  void open(std::string_view type, const std::string& attributes) {
    xml_ += formatted("<object type=\"{}\" gp_index=\"{}\" {}>\n", type, ++objects_, attributes);
  }
  void close(int count = 1) {
    while (count-- > 0) xml_ += "</object>\n";
  }

  // Adds a PCI function to sysfs and opens its XML object, which the caller must close. Returns the
  // function's sysfs folder.
  fs::path add(const fs::path& parent, const Function& function, const std::string& bridge = "") {
    const double gigabytes = function.gigatransfers() * function.lanes * 16.0 / 130;
    open(bridge.empty() ? "PCIDev" : "Bridge",
         formatted(R"({0}pci_busid="{1}" pci_type="{2:04x} [{3:04x}:{4:04x}] [{3:04x}:{4:04x}] )"
                   R"(00" pci_link_speed="{5:f}")",
                   bridge, function.address(), function.type, function.vendor, function.device,
                   gigabytes));
    fs::path folder = parent / function.address();
    write(folder / "class", formatted("{:#06x}00", function.type));
    for (const std::string prefix : {"", "subsystem_"}) {
      write(folder / (prefix + "vendor"), formatted("{:#06x}", function.vendor));
      write(folder / (prefix + "device"), formatted("{:#06x}", function.device));
    }
    write(folder / "numa_node", std::to_string(node_));
    for (const std::string prefix : {"max", "current"}) {
      write(folder / (prefix + "_link_speed"),
            function.lanes > 0 ? formatted("{}.0 GT/s PCIe", function.gigatransfers()) : "Unknown");
      write(folder / (prefix + "_link_width"), std::to_string(function.lanes));
    }
    // Without a `subsystem` link, NCCL takes a NIC for a virtual device and attaches it to the
    // first CPU.
    link(folder / "subsystem", sys_ / "bus/pci");
    link(sys_ / "bus/pci/devices" / function.address(), folder);
    const fs::path bus = fs::path("pci_bus") / formatted("0000:{:02x}", function.bus);
    if (fs::create_directories(parent / bus)) link(sys_ / "class" / bus, parent / bus);
    return folder;
  }

  fs::path add_bridge(const fs::path& parent, Function like, int depth, int first, int last) {
    like.type = 0x0604;
    like.vendor = kAmazon;
    like.device = 0x0200;
    return add(parent, like,
               formatted(R"(bridge_type="1-1" depth="{}" bridge_pci="0000:[{:02x}-{:02x}]" )",
                         depth, first, last));
  }

  void describe_nic(const fs::path& folder, const Function& function) {
    const int index = static_cast<int>(tree.nics.size());
    int card = index, half = 0;
    if (shape_.nics_per_card == 2) {
      // On a real instance, the two NICs of a card need not be neighbours on the bus. So successive
      // groups of four NICs are assigned to their two cards in different orders.
      constexpr std::array<std::array<int, 4>, 3> kOrders{
          {{0, 2, 1, 3}, {1, 0, 2, 3}, {3, 0, 1, 2}}};
      const bool whole_group = index / 4 * 4 + 4 <= spec_.nics;
      const int place = whole_group ? kOrders.at(index / 4 % 3).at(index % 4) : index % 4;
      card = index / 4 * 2 + place / 2;
      half = place % 2;
    }
    const std::uint64_t guid = std::uint64_t{identity_} << 32 | (card + 1) << 8 | half;
    const std::string name = formatted("rdmap{}s{}", function.bus, function.slot);
    const std::string guid_text =
        formatted("{:04x}:{:04x}:{:04x}:{:04x}", guid >> 48, guid >> 32 & 0xffff,
                  guid >> 16 & 0xffff, guid & 0xffff);
    tree.nics.push_back({name, guid});
    const fs::path device = folder / "infiniband" / name;
    write(device / "node_guid", guid_text);
    write(device / "ports/1/rate", formatted("{} Gb/sec", spec_.hardware.gigabits));
    link(device / "device", folder);
    link(folder / "driver", sys_ / "bus/pci/drivers/efa");
    link(sys_ / "class/infiniband" / name, device);
    open("OSDev", formatted(R"(name="{}" osdev_type="3")", name));
    xml_ += formatted("<info name=\"NodeGUID\" value=\"{}\"/>\n", guid_text);
    close();
  }

  // Lists a GPU under /proc, and gives it a device file unless it is hidden. NVIDIA's driver lists
  // every GPU of the host, but a container has device files only for its own.
  void describe_gpu(const Function& function) {
    const int minor = gpus_++;
    write(sys_.parent_path() / "proc/driver/nvidia/gpus" / function.address() / "information",
          formatted("Device Minor: \t {}", minor));
    if ((spec_.hidden_gpus >> minor & 1) != 0) return;
    write(sys_.parent_path() / formatted("dev/nvidia{}", minor), "");
    tree.gpus.push_back(function.address());
  }

  void add_group(int group) {
    const int nics = std::min(shape_.nics_per_group, spec_.nics - group * shape_.nics_per_group);
    const int gpus =
        std::clamp(spec_.gpus - group * shape_.gpus_per_group, 0, shape_.gpus_per_group);
    const int root = 0x10 + group * 14, last = shape_.switches ? root + 2 + nics + gpus : root;
    open("Bridge",
         formatted(R"(bridge_type="0-1" depth="0" bridge_pci="0000:[{:02x}-{:02x}]")", root, last));
    fs::path parent = sys_ / formatted("devices/pci0000:{:02x}", root);
    const Function nic{
        0, 0, 0x0200, kAmazon, spec_.hardware.device_id, shape_.nic_generation, shape_.nic_lanes};
    const Function gpu{0, 0, 0x0302, kNvidia, shape_.gpu_id, shape_.gpu_generation, 16};
    const auto at = [](Function function, int bus, int slot) {
      function.bus = bus;
      function.slot = slot;
      return function;
    };
    if (shape_.switches) {
      parent = add_bridge(parent, at(nic, root, 0), 1, root + 1, last);
      parent = add_bridge(parent, at(nic, root + 1, 0), 2, root + 2, last);
    }
    for (int i = 0; i < nics + gpus; ++i) {
      const Function& kind = i < nics ? nic : gpu;
      const int bus = root + 3 + i;
      const Function function = shape_.switches ? at(kind, bus, 0) : at(kind, root, 0x15 + i);
      const fs::path folder =
          add(shape_.switches ? add_bridge(parent, at(kind, root + 2, i), 3, bus, bus) : parent,
              function);
      if (i < nics) {
        describe_nic(folder, function);
      } else {
        describe_gpu(function);
      }
      close(shape_.switches ? 2 : 1);
    }
    close(shape_.switches ? 3 : 1);
  }

  const Spec& spec_;
  const Shape& shape_;
  const std::uint32_t identity_;
  const fs::path sys_;
  std::string xml_;
  int objects_ = 0, node_ = 0, gpus_ = 0;
};

}  // namespace

PciTree write_pci_tree(const Spec& spec, std::uint32_t identity, const std::string& folder) {
  return Writer(spec, identity, folder).tree;
}

}  // namespace efa
