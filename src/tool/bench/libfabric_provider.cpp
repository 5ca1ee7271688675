// Lists libfabric's domains that offer RDMA writes, and picks the one that --device names.
#include "tool/bench/libfabric_provider.h"

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "common/format.h"
#include "common/text.h"
#include "tool/bench/launcher.h"

namespace weft::bench {
namespace {

// Sets FI_PROVIDER to the provider that --floor will use, which is TCP unless the user named
// another, and returns the new value. This must precede the first fi_getinfo, when libfabric reads
// the variable. Before libfabric 1.18 `tcp` is replaced by `net`, because only `net` then has RDM
// endpoints without the rxm layer.
std::string select_provider() {
  std::string provider = process_variable("FI_PROVIDER").value_or("tcp");
  if (iequals(provider, "tcp")) provider = fi_version() < FI_VERSION(1, 18) ? "net" : "tcp";
  setenv("FI_PROVIDER", provider.c_str(), 1);
  return provider;
}

Info offers() {
  const Info hints(fi_allocinfo());
  hints->caps = FI_RMA | FI_WRITE | FI_REMOTE_WRITE;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->cq_data_size = 4;
  fi_info* list = nullptr;
  fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), &list);
  return Info(list);
}

bool usable(const fi_info& offer, std::string_view filter) {
  const std::string_view provider = offer.fabric_attr->prov_name;
  if (provider == "tcp;ofi_rxm" || provider == "net;ofi_rxm") return false;
  return !runs_over_ip(offer) || filter.empty() ||
         interface_allowed(filter, offer.domain_attr->name);
}

}  // namespace

bool interface_allowed(std::string_view filter, std::string_view interface) {
  const bool excludes = filter.starts_with('^');
  if (excludes) filter.remove_prefix(1);
  const bool exact = filter.starts_with('=');
  if (exact) filter.remove_prefix(1);
  return excludes != std::ranges::any_of(split(filter, ','), [&](std::string_view name) {
           return !name.empty() && (exact ? interface == name : interface.starts_with(name));
         });
}

Info choose_libfabric_provider(int device) {
  const std::string provider = select_provider();
  const std::string filter = process_variable("NCCL_SOCKET_IFNAME").value_or("");
  const Info list = offers();
  // libfabric offers a domain once for each of its addresses, with the best first, so only a
  // domain's first offer counts. It lists the loopback interface last, so device 0 is loopback only
  // if no other interface is usable.
  std::vector<std::string_view> domains;
  for (const fi_info* offer = list.get(); offer != nullptr; offer = offer->next) {
    const std::string_view domain = offer->domain_attr->name;
    if (!usable(*offer, filter) || std::ranges::count(domains, domain) > 0) continue;
    if (std::ssize(domains) == device) return Info(fi_dupinfo(offer));
    domains.push_back(domain);
  }
  throw std::runtime_error(formatted(
      "the floor has no device {}: libfabric offers {} with RDMA writes for FI_PROVIDER='{}' and "
      "NCCL_SOCKET_IFNAME='{}'",
      device, domains.size(), provider, filter));
}

}  // namespace weft::bench
