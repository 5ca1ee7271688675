// Opens a NIC's fabric and domain, and explains the failures that a shortage can cause.
#include "ofi/domain.h"

#include "common/format.h"
#include "ofi/signal_handlers.h"
#include "ofi/skipped_rails.h"

namespace weft::ofi {
namespace {

std::atomic<unsigned> domains_held;

constexpr const char* kShareTheNic =
    "run fewer processes on each NIC or lower WEFT_WORKERS, and check the limit on locked memory "
    "(ulimit -l); FI_LOG_LEVEL=warn gives libfabric's reason";

Fid<fid_domain> open_domain(fid_fabric& fabric, const Nic& nic) {
  const BlockedSignals inherited;  // Any thread that the provider starts inherits this signal mask.
  fid_domain* domain = nullptr;
  const int result =
      with_nic_errno([&] { return fi_domain(&fabric, nic.info.get(), &domain, nullptr); });
  if (result == 0) return Fid<fid_domain>(domain);
  if (nic.over_ip) throw CallError("fi_domain", nic.name, {-result});
  throw CallError({-result},
                  formatted("fi_domain failed on {} ({}), which may have no more protection "
                            "domains: this process holds {} on all NICs",
                            nic.name, describe({-result}), domains_held.load()),
                  kShareTheNic);
}

}  // namespace

Domain::Domain(Nic opened)
    : nic(std::move(opened)),
      fabric(open<fid_fabric>(
          "fi_fabric", nic.name,
          [&](fid_fabric** out) { return fi_fabric(nic.info->fabric_attr, out, nullptr); })),
      domain(open_domain(*fabric, nic)),
      counted(domains_held) {}

std::vector<Domain> open_domains(std::span<const Nic> nics) {
  std::vector<Domain> domains;
  domains.reserve(nics.size());
  SkippedRails skipped;
  for (unsigned rail = 0; rail < nics.size(); ++rail) {
    const Fault fault =
        skipped.attempt(rail, nics[rail], [&] { domains.emplace_back(nics[rail]); });
    if (fault) domains.emplace_back(nics[rail], fault);
  }
  skipped.require_one_of(nics.size());
  return domains;
}

Fid<fid_ep> Domain::bare_endpoint(fi_info& info) const {
  const BlockedSignals inherited;
  // The shm and opx providers install signal handlers when an endpoint opens.
  const KeptSignalHandlers kept;
  fid_ep* endpoint = nullptr;
  const int result = fi_endpoint(domain.get(), &info, &endpoint, nullptr);
  if (result != 0) throw endpoint_refused("fi_endpoint", result);
  return Fid<fid_ep>(endpoint);
}

CallError Domain::endpoint_refused(const char* call, int result) const {
  if (nic.over_ip) return {call, nic.name, {-result}};
  return {{-result},
          formatted("{} failed on {} ({}), which may have no more queue pairs: this process holds "
                    "{} of the {} endpoints that all processes share",
                    call, nic.name, describe({-result}), endpoints->load(),
                    nic.info->domain_attr->ep_cnt),
          kShareTheNic};
}

}  // namespace weft::ofi
