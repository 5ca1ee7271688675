// The functions of RailService that read completion queues into the backlog. A poll needs them for
// an error entry, while loopback operations are outstanding, and while the rail is out of service.
#include <rdma/fi_errno.h>

#include "ofi/efa/errors.h"
#include "ofi/rail_service.h"

namespace weft::ofi {

fid_cq* RailService::queue_to_poll() const {
  const bool plain = reports_arrivals() && loopbacks_ == 0 && backlog_.empty();
  return plain ? job_->rail->completions.get() : nullptr;
}

Fault RailService::read_queues() {
  bool found = false;
  if (in_service_) return blame_rail(read_once(found));
  // The queue is read to its end, because a job may close an endpoint as soon as the lock is free.
  // A fault is left for the attempt to bring the rail back.
  const std::unique_lock lock(job_->queue_mutex, std::try_to_lock);
  if (lock) drain();
  return {};
}

Fault RailService::read_error(ssize_t result) {
  const auto read = read_error_entry(*job_->rail->completions, result);
  return read ? Fault{} : blame_rail(read.error());
}

Fault RailService::blame_rail(Fault fault) {
  note_failure(fault);
  unreadable_ |= fault && can_retransmit();
  return can_retransmit() ? Fault{} : fault;
}

// The loop ends because peers soon run out of grants, and the control endpoint out of receives.
Fault RailService::drain() {
  for (bool found = job_->rail.has_value(); found;) {
    if (const Fault fault = read_once(found)) return fault;
  }
  return {};
}

// Reads one batch from each queue that may have completions, and sets `found` if any had some.
Fault RailService::read_once(bool& found) {
  const Rail& rail = *job_->rail;
  const auto read = read_batch(*rail.completions);
  if (!read) return read.error();
  found = *read > 0;
  fid_cq* own_queue = rail.endpoints[engine::Role::ingress].own_queue.get();
  if (loopbacks_ == 0 || !own_queue) return {};
  const auto loopbacks = read_batch(*own_queue);
  if (!loopbacks) return loopbacks.error();
  loopbacks_ -= std::min(loopbacks_, static_cast<unsigned>(*loopbacks));
  found |= *loopbacks > 0;
  return {};
}

tl::expected<std::size_t, Fault> RailService::read_batch(fid_cq& queue) {
  Batch batch{};
  const ssize_t count = fi_cq_read(&queue, batch.data(), batch.size());
  if (count == -FI_EAGAIN) return 0;
  // Unless it uses its direct data path, libfabric reports an undestroyed queue pair's completions,
  // whose operations the engine has reused, and crashes on reading one that is an error. Only
  // received packets are certain to be the control endpoint's.
  const bool packets_only = job_->has_undestroyed_queue_pair;
  if (count < 0) return packets_only ? 0 : read_error_entry(queue, count);
  const std::span entries(batch.data(), count);
  if (in_service_ && job_->write_recvs) replace_receives(entries);
  for (const fi_cq_data_entry& entry : entries) {
    if (!packets_only || (entry.flags & ~FI_REMOTE_CQ_DATA) == (FI_RECV | FI_MSG))
      keep(translate(entry, tcp_));
  }
  return entries.size();
}

tl::expected<std::size_t, Fault> RailService::read_error_entry(fid_cq& queue, ssize_t result) {
  Padded<fi_cq_err_entry> padded;
  fi_cq_err_entry& entry = padded.fields;
  if (result == -FI_EAVAIL) result = fi_cq_readerr(&queue, &entry, 0);
  if (result < 0) return tl::unexpected(Fault{static_cast<int>(-result)});
  // If the failed operation is one of ingress's receives, `async_error` reposts it later. A failed
  // queue pair completes each new receive at once with an error, so reposting it now would keep the
  // completion queue from ever draining.
  if (in_service_ && job_->write_recvs) job_->write_recvs->defer(Context::unwrap(entry.op_context));
  engine::Completion completion = translate(entry, tcp_);
  if (entry.err == FI_ETRUNC) completion.length += static_cast<std::uint32_t>(entry.olen);
  completion.fault = {entry.err != 0 ? entry.err : FI_EOTHER, entry.prov_errno};
  // Before libfabric 2.3, an error entry can have neither a context nor an immediate. Such an entry
  // was left by a closed queue pair, or reports a failed handshake. It gets an operation that the
  // engine ignores, because the engine takes a completion without one for a peer's write.
  if (!completion.operation && entry.data == 0) {
    completion.operation = &ignored_;
    if (efa_blames_peer(completion.fault)) peer_fault_ = completion.fault;
  }
  keep(completion);
  return 1;
}

void RailService::keep(const engine::Completion& completion) {
  if (completion.operation || reports_arrivals()) backlog_.push(completion);
}

}  // namespace weft::ofi
