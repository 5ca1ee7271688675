// Reads facts about NICs and GPUs from sysfs and /proc.
#include "topology/kernel_files.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "common/text.h"

namespace weft::topology {
namespace {

namespace fs = std::filesystem;

std::string first_word(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

// Returns the canonical form of `path`, or an empty string if there is no such file.
std::string resolved(const fs::path& path) {
  std::error_code absent;
  return fs::canonical(path, absent);
}

bool may_open_gpu(const fs::path& root, const fs::path& information) {
  std::ifstream file(information);
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string_view> parts = split(line, ':');
    if (parts.front() != "Device Minor") continue;
    // The device file's existence is not enough, because Slurm leaves it in place and denies access
    // to it by cgroup.
    return access((root / "dev" / ("nvidia" + std::string(parts.back()))).c_str(), R_OK) == 0;
  }
  return file.is_open();
}

// Records the width of a device's PCIe link, which is the smaller of the widths of the device and
// of the port above it.
void read_link_width(Host& host, const fs::path& sysfs, const std::string& address) {
  const fs::path device = sysfs / "bus/pci/devices" / address;
  int own = 0;
  int ports = 0;
  std::ifstream(device / "max_link_width") >> own;
  std::ifstream(device / "../max_link_width") >> ports;
  if (own > 0 && ports > 0) host.link_widths[address] = std::min(own, ports);
}

}  // namespace

void read_sysfs(Host& host, const std::string& sysfs) {
  for (const PciDevice& gpu : host.gpus) read_link_width(host, sysfs, gpu.address);
  for (const auto* devices : {&host.gpus, &host.nics}) {
    for (const PciDevice& device : *devices) {
      for (const std::string& bridge : device.switches()) read_link_width(host, sysfs, bridge);
    }
  }
  for (PciDevice& nic : host.nics) {
    nic.sysfs_path = resolved(fs::path(sysfs) / "bus/pci/devices" / nic.address);
  }
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(fs::path(sysfs) / "class/infiniband", absent)) {
    const std::string name = entry.path().filename();
    host.pci_paths[name] = resolved(entry.path() / "device");
    std::string digits = first_word(entry.path() / "node_guid");
    std::erase(digits, ':');
    if (!digits.empty()) host.node_guids[name] = std::strtoull(digits.c_str(), nullptr, 16);
  }
}

void mark_hidden_gpus(Host& host, const std::string& root) {
  const fs::path listed = fs::path(root) / "proc/driver/nvidia/gpus";
  if (resolved(listed).empty()) return;
  for (PciDevice& gpu : host.gpus) {
    gpu.hidden = !may_open_gpu(root, listed / gpu.address / "information");
  }
}

int interface_speed(const std::string& name) {
  int speed = 0;
  std::ifstream("/sys/class/net/" + name + "/speed") >> speed;
  return std::max(speed, 0);
}

std::string boot_id() { return first_word("/proc/sys/kernel/random/boot_id"); }

}  // namespace weft::topology
