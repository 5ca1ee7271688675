// The steps of a rail's job, and what each does when the NIC refuses.
#include "ofi/rail_job.h"

#include <rdma/fi_errno.h>

#include "ofi/admin_probe.h"
#include "ofi/recovery.h"

namespace weft::ofi {

using engine::Role;

// Runs a step, and records its failure unless an earlier step has failed.
void RailJob::attempt(auto step) noexcept {
  const bool first = !fault;
  const Fault failure = fault_of([&] {
    try {
      step();
    } catch (...) {
      if (first) error = std::current_exception();
      throw;
    }
  });
  if (first) fault = failure;
}

void RailJob::open_endpoints() noexcept {
  fault = {};
  error = nullptr;
  bad_address = false;
  const bool reopens = to_open[Role::egress] || to_open[Role::ingress];
  routine_ = awaited && !reopens;
  attempt([&] {
    if (!rail) {
      domain.open();
      if (!write_recvs && WriteRecvs::needed_on(domain.nic)) write_recvs.emplace(domain);
      const std::scoped_lock lock(queue_mutex);
      rail.emplace(domain);
      to_open = {};
      if (write_recvs) write_recvs->restart();
      return;
    }
    if (routine_) return;
    // A sick NIC stalls in this probe, during which the worker can still read the queue.
    if (const Fault refusal = probe_nic(domain); is_unresponsive(refusal))
      throw CallError("fi_cq_open", domain.nic.name, refusal);
    if (!reopens) return;
    const std::scoped_lock lock(queue_mutex);
    Placeholders placeholders(domain, rail->endpoints[Role::ingress].address);
    for (const Role role : kReopenedRoles) {
      if (to_open[role] && !fresh_[role].handle)
        fresh_[role] = rail->open_endpoint(role, placeholders);
    }
  });
}

bool RailJob::nic_is_unresponsive() const {
  return domain.survives_sick_nic() && is_unresponsive(fault);
}

void RailJob::finish() noexcept {
  // A NIC that does not answer would keep the queue pairs, and libfabric would forget them. They
  // are left open instead, so that a later run can close them.
  if (!rail || nic_is_unresponsive()) return;
  attempt([&] { replace_endpoints(); });
  if (fault) return;
  attempt([&] {
    for (LateRegistration& late : registrations) {
      if (!late.result) late.result = late.allocation->region.register_on(domain);
    }
    std::unique_lock lock(queue_mutex, std::defer_lock);
    if (!routine_) lock.lock();
    if (!ingress_ready && rail->endpoints[Role::ingress].handle) prepare_ingress();
    bad_address = !rail->peers.apply(addresses);
    if (bad_address) throw CallError("fi_av_insert", domain.nic.name, {FI_EINVAL});
  });
}

void RailJob::replace_endpoints() {
  for (const Role role : kReopenedRoles) {
    if (!to_close[role] && !fresh_[role].handle) continue;
    const std::scoped_lock lock(queue_mutex);
    if (role == Role::ingress) ingress_ready = false;
    if (std::exchange(to_close[role], false)) {
      has_undestroyed_queue_pair = !rail->close(rail->endpoints[role]);
      closed[role] =
          has_undestroyed_queue_pair ? engine::Closure::failed : engine::Closure::confirmed;
      if (has_undestroyed_queue_pair) throw CallError("fi_close", domain.nic.name, {FI_EBUSY});
    }
    if (!fresh_[role].handle) continue;
    rail->endpoints[role] = std::exchange(fresh_[role], {});
    to_open[role] = false;
    if (role == Role::ingress && write_recvs) write_recvs->restart();
  }
}

void RailJob::prepare_ingress() {
  const Endpoint& ingress = rail->endpoints[Role::ingress];
  if (domain.nic.mode.reaches_gpu) ingress.peers->set_loopback(ingress.address);
  if (write_recvs)
    check(-write_recvs->post_deferred(*ingress.handle).code, "fi_recv", domain.nic.name);
  ingress_ready = true;
}

bool RailJob::shut() noexcept {
  if (!rail && !write_recvs) return true;
  if (has_undestroyed_queue_pair || is_unresponsive(probe_nic(domain))) return false;
  for (const Role role : kReopenedRoles) {
    if (rail && !rail->close(fresh_[role])) return false;
  }
  if (rail && !rail->close_all()) return false;
  rail.reset();
  write_recvs.reset();
  registrations.clear();
  return true;
}

}  // namespace weft::ofi
