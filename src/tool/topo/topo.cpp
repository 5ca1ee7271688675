// Plans the NCCL devices for `weft topo`, from this machine or from an XML file that lstopo wrote.
#include "tool/topo/topo.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "common/error.h"
#include "common/format.h"
#include "common/text.h"
#include "ofi/discovery.h"
#include "tool/topo/isolation.h"
#include "topology/gpu_affinity.h"
#include "topology/instance.h"
#include "topology/nccl_topology.h"

namespace weft::tool::topo {
namespace {

using topology::PciDevice;

constexpr const char* kHowToWrite = "give a file that `lstopo FILE.xml` wrote";
// The PCI device ID of the first EFA generation, which has no RDMA writes and so no failover. An
// XML file does not say whether a NIC supports failover, so that is inferred from this ID.
constexpr std::uint16_t kEfaWithoutWrites = 0xefa0;

std::string without_comments(std::string_view xml) {
  std::string kept;
  for (;;) {
    const std::size_t start = xml.find("<!--");
    const std::size_t end = xml.find("-->", start);
    kept += xml.substr(0, start);
    if (end == std::string_view::npos) return kept;
    xml.remove_prefix(end + 3);
  }
}

// Returns the <topology> element of the file at `path`, or of standard input for "-". `origin`
// names the input in the SetupError that is thrown if the input is not hwloc's XML.
std::string read_xml(const std::string& path, const std::string& origin) {
  constexpr std::size_t kLargest = 64 << 20;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> opened(
      path == "-" ? nullptr : std::fopen(path.c_str(), "r"), std::fclose);
  std::FILE* file = path == "-" ? stdin : opened.get();
  std::string text;
  std::array<char, 1 << 16> block{};
  while (file && !std::feof(file) && !std::ferror(file) && text.size() <= kLargest) {
    text.append(block.data(), std::fread(block.data(), 1, block.size(), file));
  }
  const auto refuse = [&](std::string_view why) {
    return SetupError(Blame::usage, formatted("{} {}", origin, why), kHowToWrite);
  };
  if (!file || std::ferror(file)) {
    throw refuse(formatted("cannot be read ({})", std::generic_category().message(errno)));
  }
  if (text.size() > kLargest) throw refuse("is larger than 64 MiB");
  if (trim(text).empty()) throw refuse("is empty");
  if (text.find('\0') != std::string::npos) throw refuse("is not UTF-8 text, but binary or UTF-16");
  // hwloc's built-in parser rejects comments, carriage returns and a byte-order mark, so they are
  // removed here.
  text = without_comments(text);
  std::ranges::replace(text, '\r', '\n');
  const std::size_t start = text.find("<topology");
  if (start == std::string::npos) {
    throw refuse(text.find("<system") == std::string::npos ? "is not hwloc's XML"
                                                           : "is in NCCL's format, not hwloc's");
  }
  if (text.find("</topology>") == std::string::npos) throw refuse("is cut short");
  return text.substr(start);
}

struct Fabric {
  const char* provider;
  bool (*fits)(const PciDevice&);
};

// The providers that libfabric is likely to offer, in order of preference. An XML file cannot say
// what libfabric would offer, so the provider is inferred from the NICs in the file.
constexpr Fabric kFabrics[] = {
    {"efa", [](const PciDevice& nic) { return nic.is_efa(); }},
    {"cxi", [](const PciDevice& nic) { return nic.vendor == 0x17db && nic.model == 0x0501; }},
    {"verbs", [](const PciDevice& nic) { return !nic.rdma_names.empty(); }},
    {"tcp", [](const PciDevice& nic) { return !nic.interface_names.empty(); }},
};

// Returns the NICs that libfabric would probably list on the machine that `host` describes.
topology::Discovery likely_offer(const topology::Host& host, const std::string& origin) {
  for (const Fabric& fabric : kFabrics) {
    std::vector<topology::Nic> named, nameless;
    for (const PciDevice& nic : host.nics) {
      if (!fabric.fits(nic)) continue;
      const auto& names = nic.rdma_names.empty() ? nic.interface_names : nic.rdma_names;
      const std::string name = names.empty() ? nic.address : names.front();
      (names.empty() ? nameless : named)
          .push_back({.name = name,
                      .provider = fabric.provider,
                      .family = fabric.provider,
                      .device = name,
                      .pci_address = nic.address,
                      .speed = topology::rated_speed(host, nic),
                      .over_ip = std::string_view(fabric.provider) == "tcp",
                      .mode = {.can_retransmit = nic.is_efa() && nic.model != kEfaWithoutWrites}});
    }
    // A NIC is nameless if the file gives it neither an RDMA device nor a network interface. If
    // only some NICs are nameless, lstopo probably ran in a container that was not given them, so
    // they are left out.
    if (!named.empty()) return {.nics = named, .provider_named = true};
    if (!nameless.empty()) return {.nics = nameless, .provider_named = true};
  }
  throw SetupError(Blame::usage, formatted("{} lists no NIC", origin),
                   "write it with `lstopo FILE.xml`, without --no-io, on a machine that has one");
}

void name_instance(topology::Host& host, const std::optional<std::string>& typed) {
  if (!typed) return;
  host.product = lower_case(trim(*typed));
  host.on_ec2 = true;
  if (!topology::instance_of(host.product).types.empty()) return;
  throw SetupError(Blame::usage,
                   formatted("nothing is known of the instance type \"{}\"", printable(*typed)),
                   "leave it out, or give a whole name of the P, G or Trn series, such as "
                   "p4d.24xlarge");
}

Layout layout_here(const Arguments& arguments) {
  Layout layout{.host = topology::survey_host()};
  name_instance(layout.host, arguments.instance_type);
  const Settings settings = read_settings();
  layout.devices = topology::plan_devices(ofi::discover(settings), layout.host, settings.rails,
                                          settings.interfaces);
  return layout;
}

Layout layout_of_file(const Arguments& arguments, const std::string& xml,
                      const std::string& origin) {
  Layout layout{.host = topology::read_host(xml, origin)};
  name_instance(layout.host, arguments.instance_type);
  layout.devices = topology::plan_devices(likely_offer(layout.host, origin), layout.host, {}, "");
  for (topology::DevicePlan& device : layout.devices) {
    if (device.rails.front().speed == 0) device.facts.speed = 0;
  }
  return layout;
}

std::string describe(Layout layout, const Arguments& arguments) {
  if (arguments.nccl) {
    const std::string xml = topology::nccl_topology(layout.host, layout.devices);
    return xml.empty() ? "<!-- NCCL needs no topology file for this machine. -->\n" : xml;
  }
  layout.warning = topology::distance_warning(layout.devices);
  if (layout.devices.front().rails.front().provider == "efa") {
    layout.nccl_defaults =
        topology::apply_nccl_defaults(topology::instance_of(layout.host.product));
  }
  return arguments.json ? to_json(layout) : draw(layout);
}

}  // namespace

std::string run(const Arguments& arguments) {
  if (!arguments.input) return describe(layout_here(arguments), arguments);
  const std::string& path = *arguments.input;
  const std::string origin = path == "-" ? "standard input" : formatted("\"{}\"", printable(path));
  const std::string xml = read_xml(path, origin);
  return run_isolated([&] { return describe(layout_of_file(arguments, xml, origin), arguments); },
                      origin);
}

}  // namespace weft::tool::topo
