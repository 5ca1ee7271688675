// A library that scripts/compare preloads, so that a plugin which insists on GPU memory and PCI
// NICs can run on host memory and any provider. The library wraps only discovery and registration,
// so it adds no cost to transfers.
#include <rdma/fi_domain.h>

#include <cstdio>
#include <cstdlib>

#include "gpu/layer/interpose.h"

namespace weft::gpu {
namespace {

// Makes a NIC that has no PCI address appear to be on the bus that the variable PEER_PCI_BUS gives
// in hexadecimal, which should be a bus of the emulated EFA machine. A provider over IP reports no
// PCI address, and the plugin that is compared with Weft needs one.
void assign_pci_address(fi_info& info) {
  const char* bus = std::getenv("PEER_PCI_BUS");
  if (!bus || info.nic) return;
  static fi_ops operations{.size = sizeof(fi_ops),
                           .close = [](fid*) { return 0; },
                           .control =
                               [](fid* nic, int command, void* copy) {
                                 if (command != FI_DUP) return -FI_ENOSYS;
                                 *static_cast<fid**>(copy) = nic;
                                 return 0;
                               }};
  static fi_device_attr device{};
  static fi_link_attr link{.speed = 100'000'000'000, .state = FI_LINK_UP};
  static fi_bus_attr pci{FI_BUS_PCI,
                         {{.bus_id = static_cast<std::uint8_t>(std::strtoul(bus, nullptr, 16))}}};
  static fid_nic nic{{FI_CLASS_NIC, nullptr, &operations}, &device, &pci, &link};
  info.nic = &nic;
}

int get_info(const char* abi, std::uint32_t api, const char* node, const char* service,
             std::uint64_t flags, const fi_info* hints, fi_info** found) {
  const WithoutHmem hidden(hints);
  const int result = in_libfabric<decltype(fi_getinfo)>("fi_getinfo", abi)(api, node, service,
                                                                           flags, hints, found);
  for (fi_info* info = result == 0 ? *found : nullptr; info; info = info->next) {
    assign_pci_address(*info);
  }
  return result;
}

int register_as_host(fid* domain, const fi_mr_attr* given, std::uint64_t flags, fid_mr** made) {
  // The attributes are changed in place and not copied, because their size depends on the libfabric
  // headers that the caller was built with.
  const_cast<fi_mr_attr*>(given)->iface = FI_HMEM_SYSTEM;
  const auto& patch = patch_in<fid_domain>(reinterpret_cast<fid_domain*>(domain)->mr);
  return patch.real->regattr(domain, given, flags, made);
}

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context) {
  const int result = patch_in<fid_fabric>(fabric->ops).real->domain(fabric, info, domain, context);
  if (result != 0) return result;
  make_permanent<Patch<fi_ops_mr, fid_domain>>().install((*domain)->mr, **domain).regattr =
      register_as_host;
  return 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

INTERPOSE_GET_INFO(get_info)

int fi_fabric(fi_fabric_attr* attributes, fid_fabric** fabric, void* context) {
  return open_patched_fabric(attributes, fabric, context, open_domain);
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace weft::gpu
