// Takes a rail out of service and brings it back, by giving its job requests and reading the
// results.
#include "ofi/rail_service.h"

#include <rdma/fi_errno.h>

#include "common/format.h"
#include "common/log.h"
#include "ofi/efa/errors.h"
#include "ofi/startup.h"

namespace weft::ofi {
namespace {

using engine::Closure;
using engine::Role;

constexpr std::chrono::seconds kRevivalInterval{1};
constexpr std::chrono::milliseconds kDirectEventInterval{100};

}  // namespace

RailService::RailService(const Domain& domain, unsigned index)
    : index_(index),
      job_(std::make_shared<RailJob>(domain)),
      tcp_(is_tcp(domain.nic.provider)),
      has_loopback_queue_(domain.survives_sick_nic()),
      owner_(domain.shared->reserved.new_owner()),
      peers_(domain.nic) {
  if (domain.survives_sick_nic()) thread_.emplace(domain.shared->stalled_jobs);
}

const Endpoint* RailService::endpoint(Role role) const {
  return in_service_ && addresses_[role] != Address{} ? &job_->rail->endpoints[role] : nullptr;
}

void RailService::retire(Role role) {
  if (addresses_[role] == Address{}) return;
  if (role == Role::ingress && job_->domain.nic.mode.direct)
    job_->domain.shared->reserved.reserve(owner_, number_of(addresses_[role]));
  addresses_[role] = {};
  closures_[role] = Closure::pending;
}

void RailService::take_out_of_service(Fault why) {
  fault_ = why;
  failed_at_ = std::chrono::steady_clock::now();
  if (!std::exchange(in_service_, false)) return;
  backlog_.discard_arrivals();
  for (const Role role : kReopenedRoles) retire(role);
  log(Severity::startup,
      formatted("takes {} out of service ({})", job_->domain.nic.name, describe(why)));
}

// The control endpoint is hidden too, because no receive can be posted on it without that memory.
void RailService::await_registration(std::shared_ptr<Allocation> allocation, Fault why) {
  unregistered_.push_back(std::move(allocation));
  addresses_[Role::control] = {};
  take_out_of_service(why);
}

void RailService::settle_closed_addresses(bool for_good) {
  ReservedNumbers& reserved = job_->domain.shared->reserved;
  if (for_good) {
    reserved.keep_for_good(owner_);
  } else if (closures_[Role::ingress] != Closure::pending) {
    reserved.release(owner_);
  }
}

const std::shared_ptr<RailJob>& RailService::begin_job() {
  RailJob& job = *job_;
  job.awaited = in_service_;
  bool reopens = false;
  for (const Role role : kReopenedRoles) {
    job.to_close[role] = closures_[role] == Closure::pending && !job.closed[role];
    job.to_open[role] = job.to_close[role] || (job.to_open[role] && !in_service_);
    reopens |= job.to_open[role];
  }
  // Closing discards an endpoint's unread completions. It is also unsafe, in libfabric 2.3.1 to
  // 2.5.0, if the last read of the queue stopped just before an error entry.
  if (reopens && can_retransmit()) blame_rail(drain());
  if (reopens && !shares_vectors(job.domain.nic)) peers_.insert_all_again();
  peers_.move_changes_to(job.addresses);
  job.registrations.reserve(job.registrations.size() + unregistered_.size());
  for (auto& allocation : unregistered_) job.registrations.push_back({std::move(allocation)});
  unregistered_.clear();
  uncollected_ = true;
  return job_;
}

Fault RailService::collect() {
  if (!uncollected_ || job_is_running()) return {};
  uncollected_ = false;
  std::erase_if(job_->registrations, [&](RailJob::LateRegistration& late) {
    if (!late.result) return false;
    late.allocation->region.add(index_, std::move(late.result));
    return true;
  });
  const Fault fault = job_->fault;
  if (fault && (!in_service_ || (can_retransmit() && !job_->bad_address))) {
    take_out_of_service(fault);
    next_attempt_ = failed_at_ + kRevivalInterval;
  }
  if (collect_closures() && in_service_) publish_addresses();
  return fault;
}

// Takes note of the endpoints that the job has closed. Their last completions are moved to the
// backlog first, because a later job that stalls could keep the queue from being read.
bool RailService::collect_closures() {
  if (!job_->closed[Role::egress] && !job_->closed[Role::ingress]) return false;
  if (job_->closed[Role::ingress]) loopbacks_ = 0;
  if (const Fault unreadable = can_retransmit() ? drain() : Fault{}) {
    take_out_of_service(unreadable);
    next_attempt_ = failed_at_ + kRevivalInterval;
    return false;
  }
  for (const Role role : kReopenedRoles) {
    const std::optional<Closure> closed = std::exchange(job_->closed[role], std::nullopt);
    if (!closed) continue;
    closures_[role] = *closed;
    swallowed_[role].clear();
  }
  return true;
}

void RailService::publish_addresses() {
  for (const Role role : {Role::control, Role::egress, Role::ingress})
    addresses_[role] = job_->rail->endpoints[role].address;
  if (!job_->ingress_ready) addresses_[Role::ingress] = {};
}

bool RailService::has_pending_closure() const {
  return closures_[Role::egress] == Closure::pending ||
         closures_[Role::ingress] == Closure::pending;
}

bool RailService::can_close_more() const {
  return has_pending_closure() && !uncollected_ && !job_->has_undestroyed_queue_pair &&
         !job_->nic_is_unresponsive();
}

bool RailService::needs_job() const {
  return !job_->rail || job_->fault || has_pending_closure() || peers_.has_insertions() ||
         !unregistered_.empty();
}

bool RailService::job_is_due(Time now) const {
  if (uncollected_ || now < next_attempt_) return false;
  return !job_->has_undestroyed_queue_pair && needs_job();
}

bool RailService::try_to_return(Time now) {
  if (uncollected_ || needs_job() || silent() || now < stays_out_until_) return false;
  // What the old endpoints have left in the queues must not count against the new ones.
  if (const Fault unreadable = drain()) {
    take_out_of_service(unreadable);
    return false;
  }
  while (job_->rail->read_event_error()) {
  }
  noted_failure_ = {};
  unreadable_ = false;
  in_service_ = true;
  publish_addresses();
  if (std::exchange(fault_, {}))
    log(Severity::startup, formatted("brings {} into service", job_->domain.nic.name));
  return true;
}

void RailService::note_failure(Fault fault) {
  if (fault && can_retransmit()) noted_failure_ = fault;
}

void RailService::swallow(Role role, engine::Operation& operation) {
  swallowed_[role].push_back(&operation);
}

bool RailService::end_silence_if_due(Time now) {
  if (!silent_until_ || now < *silent_until_) return false;
  for (std::vector<engine::Operation*>& operations : swallowed_.values) {
    for (; !operations.empty(); operations.pop_back())
      backlog_.push({operations.back(), 0, 0, {FI_ECANCELED}});
  }
  silent_until_.reset();
  return true;
}

// Reading the event queue takes a lock in every threading model. efa-direct puts an error there
// only if it has no memory for a completion, so its event queue is read seldom.
Fault RailService::read_event_error(Time now) {
  if (now < next_event_read_) return {};
  if (job_->domain.nic.mode.direct) next_event_read_ = now + kDirectEventInterval;
  return job_->rail->read_event_error();
}

engine::AsyncError RailService::async_error(Time now) {
  if (silent() && now >= out_of_service_by_) {
    take_out_of_service({FI_ENETDOWN});
    return {};
  }
  const Endpoint* ingress = endpoint(Role::ingress);
  Fault fault = std::exchange(noted_failure_, {});
  if (!fault && ingress && job_->write_recvs)
    fault = job_->write_recvs->post_deferred(*ingress->handle);
  if (!fault) {
    fault = read_event_error(now);
    if (!fault) fault = std::exchange(peer_fault_, {});
    if (!fault || efa_blames_peer(fault)) return {fault, static_cast<bool>(fault)};
  }
  if (!can_retransmit()) return {fault};
  take_out_of_service(fault);
  stays_out_until_ = now + kRevivalInterval;
  return {};
}

}  // namespace weft::ofi
