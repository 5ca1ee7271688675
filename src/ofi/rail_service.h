// The worker's side of one rail: whether the rail is in service, what has become of its endpoints,
// and what its RailJob must do next. No function here waits for a NIC.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ofi/completions.h"
#include "ofi/rail_job.h"

namespace weft::ofi {

class RailService {
 public:
  RailService(const Domain& domain, unsigned index);  // The rail starts out of service.

  bool in_service() const { return in_service_; }
  Fault fault() const { return fault_; }  // The fault that last kept the rail out of service.
  Time failed_at() const { return failed_at_; }
  Address address(engine::Role role) const { return addresses_[role]; }
  engine::Closure closure(engine::Role role) const { return closures_[role]; }
  // Returns an endpoint that may be posted on, or null.
  const Endpoint* endpoint(engine::Role role) const;
  AddressBook& peers() { return peers_; }

  // Takes one endpoint out of use, so that the next job replaces it.
  void retire(engine::Role role);
  void take_out_of_service(Fault why);
  // Takes the rail out of service until `allocation`, which its NIC has refused, is registered.
  void await_registration(std::shared_ptr<Allocation> allocation, Fault why);
  void settle_closed_addresses(bool for_good);

  // Fills in the job's requests. The caller runs the job, and then calls `collect`.
  const std::shared_ptr<RailJob>& begin_job();
  const std::shared_ptr<RailJob>& job() const { return job_; }
  // The thread on which the job runs, or null if it runs on the worker's own.
  AdminThread* thread() { return thread_ ? &*thread_ : nullptr; }
  void release_thread() { thread_.reset(); }
  bool job_is_running() const { return uncollected_ && thread_ && !thread_->idle(); }
  // Takes note of the results of a job that has ended, if there is one, and returns its fault.
  Fault collect();

  // True if the rail has an endpoint that has yet to be closed, and a job could close it now.
  bool can_close_more() const;

  // For a rail that is out of service: whether to run a job now, and the attempt to end the outage.
  bool job_is_due(Time now) const;
  bool try_to_return(Time now);

  // Gives the rail's queue if reading it is all that a poll has to do, and otherwise null.
  fid_cq* queue_to_poll() const;
  // These two functions add completions to the backlog. `read_error` is for a `result` below zero
  // from the rail's queue. They give a fault only if the transport cannot retransmit.
  Fault read_queues();
  Fault read_error(ssize_t result);
  Backlog& backlog() { return backlog_; }
  // Reposts the receives that incoming writes have consumed. The rail must be in service.
  void replace_receives(std::span<const fi_cq_data_entry> entries) {
    fid_ep* ingress = job_->rail->endpoints[engine::Role::ingress].handle.get();
    for (const fi_cq_data_entry& entry : entries) {
      if (ingress) job_->write_recvs->replace(*ingress, Context::unwrap(entry.op_context));
    }
  }
  // Counts a loopback operation that has been posted. True if it completes in ingress's own queue.
  bool note_loopback() {
    loopbacks_ += has_loopback_queue_ ? 1 : 0;
    return has_loopback_queue_;
  }
  // Records a failure of the NIC, for which `async_error` takes the rail out of service.
  void note_failure(Fault fault);
  engine::AsyncError async_error(Time now);  // The rail must be in service.
  // The operation that stands in a completion which the engine is to skip.
  engine::Operation& ignored() { return ignored_; }

  // Starts a failover drill, in which the rail acts like a cut link until `end`.
  void silence(Time end, Time out_of_service_by) {
    silent_until_ = std::max(end, silent_until_.value_or(end));
    out_of_service_by_ = out_of_service_by;
  }
  bool silent() const { return silent_until_.has_value(); }
  void swallow(engine::Role role, engine::Operation& operation);
  bool end_silence_if_due(Time now);  // True if this call has ended it.

 private:
  bool can_retransmit() const { return job_->domain.nic.mode.can_retransmit; }
  bool reports_arrivals() const { return in_service_ && !unreadable_; }
  bool has_pending_closure() const;
  bool needs_job() const;
  bool collect_closures();
  void publish_addresses();
  tl::expected<std::size_t, Fault> read_batch(fid_cq& queue);
  tl::expected<std::size_t, Fault> read_error_entry(fid_cq& queue, ssize_t result);
  void keep(const engine::Completion& completion);
  Fault read_once(bool& found);
  Fault drain();
  Fault blame_rail(Fault fault);
  Fault read_event_error(Time now);

  const unsigned index_;
  const std::shared_ptr<RailJob> job_;
  const bool tcp_;
  const bool has_loopback_queue_;
  const ReservedNumbers::Owner owner_;
  std::optional<AdminThread> thread_;
  bool uncollected_ = false;  // True from `begin_job` until `collect`.

  bool in_service_ = false;
  Fault fault_;
  Time failed_at_;
  Time next_attempt_;     // The earliest time at which a job that failed runs again.
  Time stays_out_until_;  // Keeps a NIC whose failure recurs from coming and going without pause.
  // The address of each endpoint that is in use, and zeros for any other.
  ByRole<Address> addresses_;
  ByRole<engine::Closure> closures_;
  AddressBook peers_;
  std::vector<std::shared_ptr<Allocation>> unregistered_;

  Backlog backlog_;
  unsigned loopbacks_ = 0;  // The operations that have yet to complete in ingress's own queue.
  Fault noted_failure_;
  Time next_event_read_;
  // True once a read of a queue has failed. The engine has then taken the queue for empty, so it
  // must not be told later of an arrival that was in it.
  bool unreadable_ = false;
  // The latest fault that the completion queue blamed on a peer without naming an operation.
  Fault peer_fault_;
  engine::Operation ignored_{engine::Operation::Kind::ignored};

  std::optional<Time> silent_until_;
  Time out_of_service_by_{};  // When a silent rail leaves service, unless it has left before.
  // The operations that were accepted during the silence, and kept from libfabric.
  ByRole<std::vector<engine::Operation*>> swallowed_;
};

}  // namespace weft::ofi
