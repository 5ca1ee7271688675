// Chooses the providers to query, and merges the NICs that they list.
#include "ofi/discovery.h"

#include <algorithm>
#include <tuple>

#include "common/format.h"
#include "common/text.h"
#include "ofi/efa/discovery.h"
#include "ofi/fid.h"
#include "ofi/harmful_variables.h"
#include "ofi/query_nics.h"
#include "ofi/recovery.h"
#include "ofi/startup.h"
#include "topology/interfaces.h"

namespace weft::ofi {
namespace {

bool acceptable(std::string_view provider, const ProviderFilter& filter) {
  // A name with a semicolon, such as "tcp;ofi_rxm", is one provider layered over another. Weft uses
  // none of those, because their remote writes are emulated.
  if (provider.find(';') != std::string_view::npos) return false;
  return provider != "efa" &&
         (filter.names(provider) || (filter.allows(provider) && is_tcp(provider)));
}

// Lists the usable NICs of every provider but efa. RDMA NICs come before IP interfaces, addresses
// that other hosts can reach before the rest, and IPv4 before IPv6. Otherwise libfabric's order is
// kept.
std::vector<Nic> other_than_efa(const ProviderFilter& filter, bool tagged) {
  // Unless FI_PROVIDER names the providers to use, only the TCP provider is queried. Querying them
  // all would include psm2 and ucx, which then call setenv while other threads may be reading the
  // environment.
  const char* tcp = fi_version() < FI_VERSION(1, 18) ? "net" : "tcp";
  std::vector<Nic> nics = query_nics({.tagged = tagged}, filter.names_any() ? nullptr : tcp);
  std::erase_if(nics, [&](const Nic& nic) { return !acceptable(nic.provider, filter); });
  const auto host_only = topology::host_only_interfaces(topology::list_interfaces());
  for (Nic& nic : nics) {
    // An address may have a label, such as docker0:1, which libfabric gives as the name.
    nic.host_only |= nic.over_ip && host_only.contains(nic.name.substr(0, nic.name.find(':')));
  }
  std::ranges::stable_sort(nics, {}, [](const Nic& nic) {
    return std::tuple(nic.over_ip, nic.host_only, nic.info->addr_format == FI_SOCKADDR_IN6);
  });
  return nics;
}

}  // namespace

Discovery discover(const Settings& settings) {
  const std::string asked = environment("FI_PROVIDER");
  const ProviderFilter filter(asked);
  Discovery found{.provider_named = filter.names_any()};
  std::vector<Nic> others;
  {
    const StartupEnvironment prepared(filter, settings.dma_buf);
    if (filter.allows("efa")) found.nics = discover_efa(settings);
    if (found.nics.empty() && filter.allows("tcp")) refuse_harmful_variables(FabricPart::tcp);
    if (settings.protocol != Protocol::tagged) others = other_than_efa(filter, false);
    if (others.empty() && settings.protocol != Protocol::rdma)
      others = other_than_efa(filter, true);
  }
  if (!found.nics.empty()) check_device_rdma_variable(found.nics.front());
  for (Nic& nic : others) {
    nic.mode.can_retransmit = obstacle_to_recovery(nic, settings).empty();
    if (std::ranges::count(found.nics, nic.name, &Nic::name) == 0) {
      found.nics.push_back(std::move(nic));
    }
  }
  if (!found.nics.empty()) return found;
  throw SetupError(
      Blame::system,
      formatted("libfabric {} offers no provider with {}{}", library_version(),
                settings.protocol == Protocol::tagged ? "tagged messages" : "native remote writes",
                asked.empty() ? "" : formatted(" under FI_PROVIDER={}", printable(asked))),
      fi_version() < FI_VERSION(1, 17)
          ? "install libfabric 1.17 or later, and put its folder first in LD_LIBRARY_PATH"
          : "unset FI_PROVIDER or set it to one that `fi_info -l` lists (on libfabric 1.17, TCP is "
            "`net`), and check that an interface is up");
}

bool tested(const Nic& nic) { return nic.over_ip || nic.efa(); }

std::string library_version() {
  return formatted("{}.{}", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
}

}  // namespace weft::ofi
