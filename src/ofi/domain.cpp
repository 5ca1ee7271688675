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

Domain::Domain(Nic opened) : nic(std::move(opened)) { open(); }

void Domain::open() const {
  if (is_open()) return;
  const std::scoped_lock lock(shared->opening);
  if (is_open()) return;
  Fid<fid_fabric> opened = ofi::open<fid_fabric>("fi_fabric", nic.name, [&](fid_fabric** out) {
    return fi_fabric(nic.info->fabric_attr, out, nullptr);
  });
  shared->domain = open_domain(*opened, nic);
  shared->fabric = std::move(opened);
  shared->counted.emplace(domains_held);
  shared->is_open = true;
}

std::vector<Domain> open_domains(std::span<const Nic> nics) {
  std::vector<Domain> domains;
  domains.reserve(nics.size());
  SkippedRails skipped;
  for (unsigned rail = 0; rail < nics.size(); ++rail) {
    const Domain& domain = domains.emplace_back(nics[rail], Domain::Unopened{});
    skipped.attempt(rail, nics[rail], [&] { domain.open(); });
  }
  skipped.require_one_of(nics.size());
  return domains;
}

Fid<fid_cq> Domain::open_queue(std::size_t depth) const {
  try {
    return ofi::open<fid_cq>("fi_cq_open", nic.name, [&](fid_cq** out) {
      fi_cq_attr attributes{.size = depth, .format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_NONE};
      return fi_cq_open(handle(), &attributes, out, nullptr);
    });
  } catch (const CallError& error) {
    if (!survives_sick_nic() || error.fault.code != FI_EINVAL) throw;
    // The efa provider tries a second way to create a queue, whose errno can hide a NIC's failure.
    // Opening a domain takes one command, so its errno is the NIC's.
    const Fault cause = fault_of([&] { open_domain(*fabric(), nic); });
    if (is_nic_failure(cause)) throw CallError("fi_cq_open", nic.name, cause);
    throw;
  }
}

Fid<fid_av> Domain::open_address_vector() const {
  return ofi::open<fid_av>("fi_av_open", nic.name, [&](fid_av** out) {
    fi_av_attr attributes{.type = FI_AV_TABLE};
    return fi_av_open(handle(), &attributes, out, nullptr);
  });
}

Fid<fid_ep> Domain::bare_endpoint(fi_info& info) const {
  const BlockedSignals inherited;
  // The shm and opx providers install signal handlers when an endpoint opens.
  const KeptSignalHandlers kept;
  fid_ep* endpoint = nullptr;
  const int result = fi_endpoint(handle(), &info, &endpoint, nullptr);
  if (result != 0) throw endpoint_refused("fi_endpoint", result);
  return Fid<fid_ep>(endpoint);
}

CallError Domain::endpoint_refused(const char* call, int result) const {
  const std::string ports = nic.provider == "net" ? "FI_NET_PORT" : "FI_TCP_PORT";
  if (nic.over_ip && result == -FI_EADDRNOTAVAIL && std::getenv((ports + "_HIGH_RANGE").c_str())) {
    return {{-result},
            formatted("{0} failed on {1} ({2}), which may have no free port from {3}_LOW_RANGE to "
                      "{3}_HIGH_RANGE",
                      call, nic.name, describe({-result}), ports),
            "widen that range, and check that the interface still has its address"};
  }
  if (nic.over_ip) return {call, nic.name, {-result}};
  return {{-result},
          formatted("{} failed on {} ({}), which may have no more queue pairs: this process holds "
                    "{} of the {} endpoints that all processes share",
                    call, nic.name, describe({-result}), shared->endpoints.load(),
                    nic.info->domain_attr->ep_cnt),
          kShareTheNic};
}

void Domain::defer_deregistration(Fid<fid_mr> registration) const {
  const std::scoped_lock lock(shared->deferred_mutex);
  shared->deferred.push_back(std::move(registration));
}

bool Domain::has_deferred_deregistrations() const {
  const std::scoped_lock lock(shared->deferred_mutex);
  return !shared->deferred.empty();
}

void Domain::deregister_deferred() const {
  std::vector<Fid<fid_mr>> closing;
  {
    const std::scoped_lock lock(shared->deferred_mutex);
    closing.swap(shared->deferred);
  }
  for (; !closing.empty(); closing.pop_back()) AdminThread::note_progress();
}

}  // namespace weft::ofi
