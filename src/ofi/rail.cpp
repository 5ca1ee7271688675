// Opens and configures a rail's queues and endpoints.
#include "ofi/rail.h"

#include <rdma/fi_cm.h>

#include "ofi/efa/errors.h"

namespace weft::ofi {
namespace {

using engine::Role;

Fid<fid_cq> open_completions(const Domain& domain) {
  const fi_info& info = *domain.nic.info;
  const std::size_t size =
      domain.nic.over_ip ? 2 * info.tx_attr->size + info.rx_attr->size
                         : 3 * (info.tx_attr->size + info.rx_attr->size) + kArrivalRoom.in_all;
  return open<fid_cq>("fi_cq_open", domain.nic.name, [&](fid_cq** out) {
    fi_cq_attr attributes{.size = size, .format = FI_CQ_FORMAT_DATA, .wait_obj = FI_WAIT_NONE};
    return fi_cq_open(domain.domain.get(), &attributes, out, nullptr);
  });
}

Fid<fid_eq> open_events(const Domain& domain) {
  if (!domain.nic.efa()) return nullptr;
  return open<fid_eq>("fi_eq_open", domain.nic.name, [&](fid_eq** out) {
    fi_eq_attr attributes{.wait_obj = FI_WAIT_NONE};
    return fi_eq_open(domain.fabric.get(), &attributes, out, nullptr);
  });
}

void set_efa_options(fid_ep& endpoint, const Domain& domain) {
  const Nic& nic = domain.nic;
  // Turns an option off. A libfabric that does not know the option also lacks the feature that it
  // controls, so FI_ENOPROTOOPT is not an error.
  const auto turn_off = [&](Option option, const char* call) {
    const int result = set_option(endpoint, option, false);
    if (result != -FI_ENOPROTOOPT) check(result, call, nic.name);
  };
  turn_off(kSharedMemoryPermitted, "turning off FI_OPT_SHARED_MEMORY_PERMITTED");
  // The provider must not copy through CUDA, because a CUDA call could wait for the very GPU kernel
  // that is waiting for the data.
  if (nic.mode.reaches_gpu) turn_off(kCudaApiPermitted, "turning off FI_OPT_CUDA_API_PERMITTED");
  // If the NIC can keep each 128-byte line in order, the endpoint is asked to do so. The request is
  // skipped on efa-direct, where it changes nothing: it only asks the NIC what discovery has found
  // already, and takes up a queue pair to do so.
  if (nic.mode.lines_in_order && !nic.mode.direct) {
    const int result = set_option(endpoint, order_option(nic.mode), true);
    if (result != 0) throw domain.endpoint_refused("asking for 128-byte order", result);
  }
}

// Opens a counter whose only purpose is to be read once. libfabric 1.22's efa provider gives an
// endpoint its buffers only at the first read of a queue or counter that the endpoint is bound to,
// and the completion queue of a reopened endpoint has been read already.
Fid<fid_cntr> open_warmup_counter(const Domain& domain) {
  if (!domain.nic.efa() || fi_version() != FI_VERSION(1, 22)) return nullptr;
  return open<fid_cntr>("fi_cntr_open", domain.nic.name, [&](fid_cntr** out) {
    fi_cntr_attr attributes{.wait_obj = FI_WAIT_NONE};
    return fi_cntr_open(domain.domain.get(), &attributes, out, nullptr);
  });
}

}  // namespace

engine::AsyncError async_error_of(Fault fault) {
  const Explanation* known = explain_efa(fault);
  return {fault, known && known->blame == Blame::peer};
}

Rail::Rail(const Domain& opened)
    : domain(opened),
      peers(opened),
      events(open_events(opened)),
      completions(open_completions(opened)) {
  for (const Role role : {Role::control, Role::egress, Role::ingress}) {
    endpoint(role) = open_endpoint(role);
  }
}

Endpoint Rail::open_endpoint(Role role) {
  const Nic& nic = domain.nic;
  const Info info(fi_dupinfo(nic.info.get()));
  if (!info) throw std::bad_alloc();
  if (nic.efa() && role == Role::control) info->tx_attr->tclass = FI_TC_LOW_LATENCY;
  // Failover needs a write to complete only once it has been delivered. On EFA that is set for the
  // whole egress endpoint. On TCP each post asks for it instead, because libfabric 1.17's TCP
  // provider ignores op_flags.
  if (nic.efa() && nic.mode.can_retransmit && role == Role::egress) {
    info->tx_attr->op_flags |= FI_DELIVERY_COMPLETE;
  }

  Endpoint opened{.peers = peers.vector_to_bind(),
                  .warmup_counter = open_warmup_counter(domain),
                  .handle = domain.bare_endpoint(*info)};
  fid_ep* handle = opened.handle.get();
  if (nic.efa()) set_efa_options(*handle, domain);
  if (events) check(fi_ep_bind(handle, &events->fid, 0), "fi_ep_bind", nic.name);
  check(fi_ep_bind(handle, &opened.peers->handle(), 0), "fi_ep_bind", nic.name);
  check(fi_ep_bind(handle, &completions->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind", nic.name);
  fid_cntr* warmup_counter = opened.warmup_counter.get();
  if (warmup_counter)
    check(fi_ep_bind(handle, &warmup_counter->fid, FI_REMOTE_READ), "fi_ep_bind", nic.name);
  const BlockedSignals inherited;  // Any thread that the provider starts inherits this signal mask.
  if (const int result = fi_enable(handle)) throw domain.endpoint_refused("fi_enable", result);
  if (warmup_counter) fi_cntr_read(warmup_counter);
  opened.counted.emplace(*domain.endpoints);
  peers.keep_filled(opened.peers);
  std::size_t size = opened.address.bytes.size();
  check(fi_getname(&handle->fid, opened.address.bytes.data(), &size), "fi_getname", nic.name);
  return opened;
}

// Empties the completion queue, which must be done before its endpoints close. libfabric 2.3.1 to
// 2.5.0 use a freed pointer when an endpoint closes, if the last read of the queue stopped just
// before an error entry.
void Rail::discard_completions() const {
  constexpr int kMostReads = 1024;  // The loop is bounded because peers may still be sending.
  std::array<fi_cq_data_entry, 64> entries;
  for (int reads = 0; reads < kMostReads; ++reads) {
    Padded<fi_cq_err_entry> error;
    ssize_t result = fi_cq_read(completions.get(), entries.data(), entries.size());
    if (result == -FI_EAVAIL) result = fi_cq_readerr(completions.get(), &error.fields, 0);
    if (result <= 0) return;
  }
}

engine::AsyncError Rail::async_error() const {
  fi_eq_err_entry entry{};
  if (!events || fi_eq_readerr(events.get(), &entry, 0) <= 0) return {};
  return async_error_of({entry.err != 0 ? std::abs(entry.err) : FI_EOTHER, entry.prov_errno});
}

}  // namespace weft::ofi
