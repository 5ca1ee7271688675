// The functions of the libfabric transport that run the rails' jobs. On EFA with failover each job
// runs on its rail's admin thread, and a rail whose job stalls goes out of service. Elsewhere the
// jobs run on the caller's thread.
#include "ofi/skipped_rails.h"
#include "ofi/tcp/shutdown_sockets.h"
#include "ofi/transport.h"

namespace weft::ofi {

using engine::Role;

void Transport::start_jobs(RailMask rails) {
  RailMask on_this_thread = 0;
  for_each_of(rails, [&](unsigned rail, RailService& service) {
    const std::shared_ptr<RailJob>& job = service.begin_job();
    if (AdminThread* thread = service.thread()) {
      return thread->start([job] {
        job->open_endpoints();
        job->finish();
      });
    }
    job->open_endpoints();
    on_this_thread |= rail_bit(rail);
  });
  // No old endpoint closes until every new one is open, because two TCP rails can have one address.
  shut_down_sockets(on_this_thread, false);
  for_each_of(on_this_thread, [](unsigned, RailService& service) { service.job()->finish(); });
}

void Transport::await_jobs(RailMask rails, Duration patience) const {
  std::array<AdminThread*, kMaxRails> threads{};
  for_each_of(rails,
              [&](unsigned rail, RailService& service) { threads[rail] = service.thread(); });
  AdminThread::await(threads, patience);
}

// Runs the jobs of `rails` and collects their results. Returns the first fault of a job that ended.
Fault Transport::run_jobs(RailMask rails) {
  start_jobs(rails);
  await_jobs(rails, kWorkerPatience);
  Fault first;
  for_each_of(rails, [&](unsigned, RailService& service) {
    if (service.job_is_running()) return service.take_out_of_service({ETIME});
    const Fault fault = service.collect();
    if (!first) first = fault;
  });
  refresh();
  return first;
}

// On TCP, shuts down the sockets of the endpoints that are about to close, because the provider
// could otherwise use an endpoint after freeing it. Does nothing with any other provider.
void Transport::shut_down_sockets(RailMask rails, bool of_every_role) const {
  if (!tcp_) return;
  std::array<Listening, 3 * kMaxRails> closing;
  std::size_t count = 0;
  for_each_of(rails, [&](unsigned, const RailService& service) {
    const RailJob& job = *service.job();
    for (const Role role : {Role::control, Role::egress, Role::ingress}) {
      if (job.rail && job.rail->endpoints[role].handle && (of_every_role || job.to_close[role]))
        closing[count++] = {job.rail->endpoints[role].address, job.rail->completions.get()};
    }
  });
  if (count > 0) shutdown_sockets(std::span(closing).first(count));
}

// The rails open one after another, so that a shortage always strikes the last, which is the
// standby. Throws if a NIC fails that the device cannot do without, or if no rail opens.
void Transport::open_rails() {
  SkippedRails skipped;
  RailMask stalled = 0;
  const auto collect = [&](unsigned rail, RailService& service) {
    if (service.job_is_running()) return;
    stalled &= ~rail_bit(rail);
    skipped.attempt(rail, domains_[rail].nic, [&] {
      if (service.collect()) std::rethrow_exception(service.job()->error);
      if (!service.try_to_return(now()))
        throw CallError("fi_cq_read", capabilities_.nics[rail], service.fault());
      any_queue_ = service.job()->rail->completions.get();
    });
  };
  for_each_of(kAnyRail, [&](unsigned rail, RailService& service) {
    stalled |= rail_bit(rail);
    start_jobs(rail_bit(rail));
    await_jobs(rail_bit(rail), kSetUpPatience);
    collect(rail, service);
  });
  // A worker needs one rail, and NICs that all seem stalled may only be busy.
  while (!any_queue_ && stalled != 0) {
    rails_[next_rail(stalled, 0)]->thread()->wait_for(kWorkerPatience);
    for_each_of(stalled, collect);
  }
  skipped.require_one_of(capabilities_.rails);
  for_each_of(stalled,
              [](unsigned, RailService& service) { service.take_out_of_service({ETIME}); });
  refresh();
}

std::optional<engine::AddressHandle> Transport::insert(unsigned rail, const Address& address) {
  if (address == Address{}) return {};
  RailService& service = *rails_[rail];
  const engine::AddressHandle peer = service.peers().insert(address);
  if (shut_ || !service.in_service() || !service.peers().has_insertions()) return peer;
  if (!run_jobs(rail_bit(rail)) || !service.in_service()) return peer;
  service.peers().remove(peer);
  return {};
}

void Transport::remove(unsigned rail, engine::AddressHandle peer) {
  RailService& service = *rails_[rail];
  service.peers().remove(peer);
  if (!shut_ && service.in_service() && service.peers().has_removals()) run_jobs(rail_bit(rail));
}

Fault Transport::reopen(Role role, RailMask rails) {
  if (shut_) return {};
  rails &= ~missing_;
  for_each_of(rails, [&](unsigned, RailService& service) {
    service.silent() ? service.take_out_of_service({FI_ENETDOWN}) : service.retire(role);
  });
  const Fault fault = run_jobs(rails);
  if (!capabilities_.can_retransmit) return fault;
  // A rail that has just gone out of service still has its endpoint of the other role.
  RailMask half_closed = 0;
  for_each_of(rails & missing_, [&](unsigned rail, const RailService& service) {
    if (service.can_close_more()) half_closed |= rail_bit(rail);
  });
  if (half_closed != 0) run_jobs(half_closed);
  return {};
}

RailMask Transport::revive() {
  if (shut_) return 0;
  const RailMask before = missing_;
  const Time time = now();
  RailMask due = 0;
  for_each_of(before, [&](unsigned rail, RailService& service) {
    service.end_silence_if_due(time);
    service.collect();
    if (service.job_is_due(time)) due |= rail_bit(rail);
  });
  start_jobs(due);
  for_each_of(before, [&](unsigned, RailService& service) {
    service.collect();
    service.try_to_return(time);
  });
  refresh();
  return before & ~missing_;
}

void Transport::shut() {
  if (std::exchange(shut_, true)) return;
  any_queue_ = nullptr;
  refresh();
  shut_down_sockets(kAnyRail, true);
  for_each_of(kAnyRail, [&](unsigned, RailService& service) {
    const auto shut_rail = [job = service.job(), memory = allocations_] {
      if (job->shut()) return;
      leak(job);
      for (const std::shared_ptr<Allocation>& allocation : memory) leak(allocation);
    };
    service.thread() ? service.thread()->start(shut_rail) : shut_rail();
  });
  await_jobs(kAnyRail, kSetUpPatience);
  for_each_of(kAnyRail, [&](unsigned, RailService& service) {
    has_stalled_job_ |= service.thread() && !service.thread()->idle();
    service.release_thread();
  });
  for (const std::shared_ptr<Allocation>& allocation : allocations_)
    allocation->region.deregister();
}

}  // namespace weft::ofi
