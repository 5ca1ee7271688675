// Builds the hints for fi_getinfo, and turns each result into a Nic.
#include "ofi/query_nics.h"

#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "common/format.h"
#include "common/text.h"
#include "ofi/fid.h"
#include "ofi/startup.h"
#include "ofi/threading.h"

namespace weft::ofi {
namespace {

char* copy_of(const char* name) {
  char* copy = name ? strdup(name) : nullptr;
  if (name && !copy) throw std::bad_alloc();
  return copy;
}

Info hints_for(const NicMode& mode, const char* provider, const char* fabric) {
  Info hints(fi_allocinfo());
  if (!hints) throw std::bad_alloc();
  hints->fabric_attr->prov_name = copy_of(provider);
  hints->fabric_attr->name = copy_of(fabric);
  hints->caps = FI_MSG | access_flags(mode) | (mode.tagged ? FI_TAGGED : FI_RMA);
  if (mode.reaches_gpu) hints->caps |= FI_HMEM | FI_RMA;
  // FI_REMOTE_COMM keeps the efa fabric from using shared memory, which supports only 256 peers and
  // would copy through CUDA.
  if (fabric && !mode.direct) hints->caps |= FI_REMOTE_COMM;
  hints->mode = FI_CONTEXT | FI_CONTEXT2 | (mode.writes_take_receives ? FI_RX_CQ_DATA : 0);
  hints->ep_attr->type = FI_EP_RDM;
  if (mode.tagged) hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  if (mode.reaches_gpu) hints->domain_attr->mr_mode |= FI_MR_HMEM;
  hints->domain_attr->cq_data_size = sizeof(std::uint32_t);
  request_threading(mode, *hints->domain_attr);
  return hints;
}

template <class SocketAddress>
SocketAddress source_of(const fi_info& info) {
  SocketAddress address{};
  std::memcpy(&address, info.src_addr, std::min(sizeof address, info.src_addrlen));
  return address;
}

void describe_hardware(const fi_info& info, Nic& nic) {
  nic.device = nic.name;
  nic.max_message = info.ep_attr->max_msg_size;
  const fid_nic* hardware = nic.over_ip ? nullptr : info.nic;
  if (!hardware) return;
  if (hardware->device_attr && hardware->device_attr->name)
    nic.device = hardware->device_attr->name;
  if (hardware->link_attr) nic.speed = static_cast<int>(hardware->link_attr->speed / 1'000'000);
  if (hardware->bus_attr && hardware->bus_attr->bus_type == FI_BUS_PCI) {
    const fi_pci_attr& pci = hardware->bus_attr->attr.pci;
    nic.pci_address = formatted("{:04x}:{:02x}:{:02x}.{:x}", pci.domain_id, pci.bus_id,
                                pci.device_id, pci.function_id);
  }
}

// Describes one result of fi_getinfo. Returns nothing if a peer on another host could not use its
// address, or if NCCL_SOCKET_FAMILY rules the address out.
std::optional<Nic> describe_nic(const fi_info& info, const NicMode& mode) {
  Nic nic{.name = info.domain_attr->name, .provider = info.fabric_attr->prov_name, .mode = mode};
  nic.over_ip = is_tcp(nic.provider) || nic.provider == "sockets";
  const std::string stem = is_tcp(nic.provider) ? "tcp" : nic.provider;
  const std::string only = environment("NCCL_SOCKET_FAMILY");
  if (info.addr_format == FI_SOCKADDR_IN && info.src_addr) {
    if (iequals(only, "AF_INET6")) return {};
    nic.family = stem + "4";
    constexpr std::uint32_t kLinkLocalNet = 169 << 8 | 254;
    const std::uint32_t address = ntohl(source_of<sockaddr_in>(info).sin_addr.s_addr);
    nic.loopback = address >> 24 == IN_LOOPBACKNET;
    nic.host_only = address >> 16 == kLinkLocalNet;
  } else if (info.addr_format == FI_SOCKADDR_IN6 && info.src_addr) {
    const in6_addr address = source_of<sockaddr_in6>(info).sin6_addr;
    if (iequals(only, "AF_INET") || IN6_IS_ADDR_LINKLOCAL(&address)) return {};
    nic.family = stem + "6";
    nic.loopback = IN6_IS_ADDR_LOOPBACK(&address);
  } else if (nic.over_ip) {
    return {};  // libfabric lists an entry without an address when it has found no interface.
  } else {
    nic.family = stem;
  }
  describe_hardware(info, nic);
  nic.info = Info(fi_dupinfo(&info));
  if (!nic.info) throw std::bad_alloc();
  complete_threading(*nic.info->domain_attr);
  return nic;
}

}  // namespace

std::uint64_t access_flags(const NicMode& mode) {
  return FI_SEND | FI_RECV | (mode.tagged ? 0 : FI_WRITE | FI_REMOTE_WRITE) |
         (mode.reaches_gpu ? FI_READ | FI_REMOTE_READ : 0);
}

std::vector<Nic> query_nics(const NicMode& mode, const char* provider, const char* fabric) {
  fi_info* first = nullptr;
  const int result = fi_getinfo(api_version(), nullptr, nullptr, 0,
                                hints_for(mode, provider, fabric).get(), &first);
  if (result != -FI_ENODATA) check(result, "fi_getinfo", "this host");
  const Info list(first);
  std::vector<Nic> nics;
  for (const fi_info* info = first; info; info = info->next) {
    if (std::optional<Nic> nic = describe_nic(*info, mode)) nics.push_back(std::move(*nic));
  }
  return nics;
}

}  // namespace weft::ofi
