// Opens and closes a rail's queues and endpoints.
#include "ofi/rail.h"

namespace weft::ofi {
namespace {

using engine::Role;

Fid<fid_cq> open_completions(const Domain& domain) {
  const fi_info& info = *domain.nic.info;
  return domain.open_queue(domain.nic.over_ip ? 2 * info.tx_attr->size + info.rx_attr->size
                                              : 3 * (info.tx_attr->size + info.rx_attr->size) +
                                                    kArrivalRoom.in_all);
}

Fid<fid_eq> open_events(const Domain& domain) {
  if (!domain.nic.efa()) return nullptr;
  return open<fid_eq>("fi_eq_open", domain.nic.name, [&](fid_eq** out) {
    fi_eq_attr attributes{.wait_obj = FI_WAIT_NONE};
    return fi_eq_open(domain.fabric(), &attributes, out, nullptr);
  });
}

// Opens a counter whose only purpose is to be read once. libfabric 1.22's efa provider gives an
// endpoint its buffers only at the first read of a queue or counter that the endpoint is bound to,
// and the completion queue of a reopened endpoint has been read already.
Fid<fid_cntr> open_warmup_counter(const Domain& domain) {
  if (!domain.nic.efa() || fi_version() != FI_VERSION(1, 22)) return nullptr;
  return open<fid_cntr>("fi_cntr_open", domain.nic.name, [&](fid_cntr** out) {
    fi_cntr_attr attributes{.wait_obj = FI_WAIT_NONE};
    return fi_cntr_open(domain.handle(), &attributes, out, nullptr);
  });
}

// Opens an endpoint's own completion queue, if it needs one to prove its closure. Egress receives
// nothing, and ingress transmits only its loopback reads and writes.
Fid<fid_cq> open_own_queue(const Domain& domain, Role role) {
  if (!domain.survives_sick_nic() || role == Role::control) return nullptr;
  return domain.open_queue(role == Role::egress ? kUnusedQueueDepth
                                                : domain.nic.info->tx_attr->size);
}

// Empties a completion queue, which must be done before its endpoints close. libfabric 2.3.1 to
// 2.5.0 use a freed pointer when an endpoint closes, if the last read of the queue stopped just
// before an error entry.
void discard_completions(fid_cq* queue) {
  constexpr int kMostReads = 1024;  // The loop is bounded because peers may still be sending.
  std::array<fi_cq_data_entry, 64> entries;
  for (int reads = 0; queue && reads < kMostReads; ++reads) {
    Padded<fi_cq_err_entry> error;
    ssize_t result = fi_cq_read(queue, entries.data(), entries.size());
    if (result == -FI_EAVAIL) result = fi_cq_readerr(queue, &error.fields, 0);
    if (result <= 0) return;
  }
}

}  // namespace

Rail::Rail(const Domain& opened)
    : domain(opened),
      peers(opened),
      events(open_events(opened)),
      completions(open_completions(opened)) {
  Placeholders placeholders(domain, {});
  for (const Role role : {Role::control, Role::egress, Role::ingress}) {
    endpoints[role] = open_endpoint(role, placeholders);
  }
}

Endpoint Rail::open_endpoint(Role role, Placeholders& placeholders) {
  constexpr int kTries = 8;
  for (int tries = 0; tries < kTries; ++tries) {
    placeholders.occupy_reserved_numbers();
    Endpoint opened = open_with_any_number(role);
    if (!placeholders.is_reserved(opened.address)) return opened;
  }
  throw CallError("avoiding a closed queue pair's number", domain.nic.name, {FI_EADDRINUSE});
}

Endpoint Rail::open_with_any_number(Role role) {
  const Nic& nic = domain.nic;
  const Info info = copy_of_info(nic);
  if (nic.efa() && role == Role::control) info->tx_attr->tclass = FI_TC_LOW_LATENCY;
  // Failover needs a write to complete only once it has been delivered. On EFA that is set for the
  // whole egress endpoint. On TCP each post asks for it instead, because libfabric 1.17's TCP
  // provider ignores op_flags.
  if (nic.efa() && nic.mode.can_retransmit && role == Role::egress) {
    info->tx_attr->op_flags |= FI_DELIVERY_COMPLETE;
  }

  Endpoint opened{.peers = peers.vector_to_bind(),
                  .warmup_counter = open_warmup_counter(domain),
                  .own_queue = open_own_queue(domain, role),
                  .handle = domain.bare_endpoint(*info)};
  const auto bind = [&](fid& object, std::uint64_t flags) {
    check(fi_ep_bind(opened.handle.get(), &object, flags), "fi_ep_bind", nic.name);
  };
  if (nic.efa()) set_efa_options(*opened.handle, domain);
  if (events) bind(events->fid, 0);
  bind(opened.peers->handle(), 0);
  const std::uint64_t own = !opened.own_queue ? 0 : role == Role::egress ? FI_RECV : FI_TRANSMIT;
  bind(completions->fid, (FI_TRANSMIT | FI_RECV) & ~own);
  if (opened.own_queue) bind(opened.own_queue->fid, own);
  if (opened.warmup_counter) bind(opened.warmup_counter->fid, FI_REMOTE_READ);
  opened.address = enable(*opened.handle, domain);
  if (opened.warmup_counter) fi_cntr_read(opened.warmup_counter.get());
  opened.counted.emplace(domain.shared->endpoints);
  return opened;
}

bool Rail::close(Endpoint& endpoint) const {
  // Another thread must not be handed this endpoint's number during the close. That thread may have
  // listed the reserved numbers already. And before 2.5, libfabric clears the number's place in the
  // domain's table of queue pairs only after the NIC has freed the number, and without a lock.
  std::unique_lock numbering(domain.shared->numbering, std::defer_lock);
  if (domain.nic.mode.direct) numbering.lock();
  return endpoint.close();
}

bool Rail::close_all() {
  if (!domain.nic.over_ip) {
    discard_completions(completions.get());
    discard_completions(endpoints[Role::ingress].own_queue.get());
  }
  return close(endpoints[Role::egress]) && close(endpoints[Role::ingress]) &&
         close(endpoints[Role::control]) && try_close(std::move(completions));
}

Fault Rail::read_event_error() const {
  fi_eq_err_entry entry{};
  if (!events || fi_eq_readerr(events.get(), &entry, 0) <= 0) return {};
  return {entry.err != 0 ? std::abs(entry.err) : FI_EOTHER, entry.prov_errno};
}

}  // namespace weft::ofi
