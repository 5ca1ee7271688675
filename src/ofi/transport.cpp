// The parts of the libfabric transport that are off the data path and never wait for a rail's job.
// transport_jobs.cpp has the others.
#include "ofi/transport.h"

#include <algorithm>
#include <climits>

#include "ofi/efa/errors.h"
#include "ofi/recovery.h"
#include "ofi/startup.h"

namespace weft::ofi {
namespace {

using engine::Role;

engine::ArrivalRoom arrival_room_of(const Nic& nic) {
  if (nic.over_ip) return {UINT_MAX, UINT_MAX};
  // The tagged protocol has no limit on arrivals in all, because a tagged message completes a
  // posted receive, for which the completion queue already has room.
  // The completion queue also has room for receives on egress, where none is ever posted.
  return {.in_all = nic.mode.tagged ? UINT_MAX : kArrivalRoom.in_all,
          .for_depth = kArrivalRoom.for_depth,
          .for_early = static_cast<unsigned>(nic.info->rx_attr->size)};
}

}  // namespace

bool has_mailboxes(const Nic& nic, std::size_t rails) {
  return nic.mode.direct && nic.mode.can_retransmit &&
         rails <= engine::Capabilities::kMostMailboxRails;
}

Transport::Transport(std::span<const Domain> domains, const GpuAccess* gpu)
    : domains_(domains),
      tcp_(is_tcp(domains.front().nic.provider)),
      delivery_complete_writes_(tcp_ && domains.front().nic.mode.can_retransmit),
      delivery_complete_sends_(delivery_complete_writes_ && domains.size() > 1),
      writes_take_receives_(WriteRecvs::needed_on(domains.front().nic)),
      gpu_(gpu) {
  const Nic& first = domains.front().nic;
  capabilities_ = {.rails = static_cast<unsigned>(domains.size()),
                   .receive_depth = UINT_MAX,
                   .arrival_room = arrival_room_of(first),
                   .family = first.family,
                   .tagged = first.mode.tagged,
                   .sequenced = first.efa() && !first.mode.direct,
                   .can_retransmit = first.mode.can_retransmit,
                   .sends_are_cheaper = delivery_complete_writes_ && !delivery_complete_sends_,
                   .posts_are_costly = tcp_,
                   .close_cancels_writes = first.mode.direct,
                   .has_mailboxes = has_mailboxes(first, domains.size()),
                   .gathers = first.mode.direct && first.info->tx_attr->iov_limit >= 2};
  for (unsigned rail = 0; rail < capabilities_.rails; ++rail) {
    const Nic& nic = domains[rail].nic;
    rails_[rail] = std::make_unique<RailService>(domains[rail], rail);
    capabilities_.nics[rail] = nic.name;
    if (nic.standby) capabilities_.standby |= rail_bit(rail);
    capabilities_.receive_depth = static_cast<unsigned>(
        std::min<std::size_t>(capabilities_.receive_depth, nic.info->rx_attr->size));
    // The providers over IP queue operations for each peer separately.
    if (!nic.over_ip) {
      capabilities_.send_depth = static_cast<unsigned>(
          std::min<std::size_t>(capabilities_.send_depth, nic.info->tx_attr->size));
    }
  }
  try {
    open_rails();
  } catch (...) {
    shut();
    throw;
  }
}

void Transport::refresh() {
  missing_ = 0;
  for_each_of(kAnyRail, [&](unsigned rail, RailService& service) {
    queues_[rail] = shut_ ? nullptr : service.queue_to_poll();
    for (const Role role : {Role::control, Role::egress, Role::ingress}) {
      const bool diverted = (role != Role::ingress && service.silent()) ||
                            (role == Role::egress && has_rail(held_, rail));
      const Endpoint* open = shut_ || diverted ? nullptr : service.endpoint(role);
      cached_endpoints_[role][rail] =
          open ? CachedEndpoint{open->handle.get(), open->peers.get()} : CachedEndpoint{};
    }
    if (!service.in_service() && capabilities_.can_retransmit) missing_ |= rail_bit(rail);
  });
  if (!has_rail(missing_, batch_rail_)) return;
  for (fi_cq_data_entry& entry : batch_) {
    if ((entry.flags & FI_REMOTE_WRITE) != 0)
      entry = {.op_context = Context::wrap(&rails_[batch_rail_]->ignored())};
  }
}

engine::Posted Transport::divert(Role role, unsigned rail, engine::Operation& operation) noexcept {
  RailService& service = *rails_[rail];
  if (shut_ || !service.endpoint(role)) return kMissing;
  if (role == Role::egress && has_rail(held_, rail)) return {false};
  return {!fault_of([&] { service.swallow(role, operation); })};
}

engine::Posted Transport::receive_while_diverted(unsigned rail, std::span<std::byte> buffer,
                                                 const engine::Memory& memory,
                                                 engine::Operation& operation) {
  const Endpoint* control = shut_ ? nullptr : rails_[rail]->endpoint(Role::control);
  return control ? post_receive(*control->handle, rail, buffer, memory, operation) : kMissing;
}

engine::Posted Transport::receive_refused(unsigned rail, ssize_t result) noexcept {
  const engine::Posted refusal = posted(result);
  rails_[rail]->note_failure(refusal.fault);
  return refusal;
}

Address Transport::address(unsigned rail, Role role) const {
  return shut_ ? Address{} : rails_[rail]->address(role);
}

Fault Transport::why_missing() const {
  const RailService* latest = nullptr;
  for_each_of(missing_, [&](unsigned, const RailService& service) {
    if (!latest || service.failed_at() > latest->failed_at()) latest = &service;
  });
  return latest ? latest->fault() : Fault{};
}

bool Transport::is_retryable(Fault fault) const {
  return ofi::is_retryable(domains_.front().nic, fault);
}

bool Transport::has_gone(unsigned rail, engine::AddressHandle control, Fault fault) {
  const Nic& nic = domains_[rail].nic;
  if (!tcp_) return nic.efa() && efa_target_is_gone(fault);
  return listener_probes_[rail].is_refused(nic, rails_[rail]->peers().address(control), now());
}

const engine::Memory& Transport::allocate(std::size_t size) {
  const auto allocation =
      allocations_.emplace_back(std::make_shared<Allocation>(domains_, Pages(size)));
  const Region& region = allocation->region;
  for_each_of(~region.memory().rails, [&](unsigned rail, RailService& service) {
    service.await_registration(allocation, region.refusal(rail));
  });
  refresh();
  const RailMask refusing = all_rails() & ~region.memory().rails;
  if (refusing != 0 && missing_ == all_rails()) {
    const unsigned rail = next_rail(refusing, 0);
    throw CallError("fi_mr_regattr", capabilities_.nics[rail], region.refusal(rail));
  }
  return region.memory();
}

const engine::Memory* Transport::try_allocate(std::size_t size, engine::MemoryUse use) {
  const Fault fault = fault_of([&] {
    allocations_.push_back(std::make_shared<Allocation>(
        domains_,
        use == engine::MemoryUse::mailboxes ? Pages::for_late_writes(size) : Pages(size)));
  });
  return fault ? nullptr : &allocations_.back()->region.memory();
}

void Transport::hold_egress(RailMask rails) {
  if (std::exchange(held_, rails) != rails) refresh();
}

engine::Closure Transport::closure(unsigned rail, Role role) const {
  return rails_[rail]->closure(role);
}

void Transport::settle_closed_addresses(bool for_good) {
  for_each_of(kAnyRail,
              [&](unsigned, RailService& service) { service.settle_closed_addresses(for_good); });
}

void Transport::silence(unsigned rail, Duration time, Duration notice) {
  assert(capabilities_.fails_over() && rail < capabilities_.rails);
  rails_[rail]->silence(now() + time, now() + notice);
  refresh();
}

engine::AsyncError Transport::async_error() {
  if (shut_) return {};
  const Time time = now();
  engine::AsyncError found;
  bool changed = false;
  for_each_of(kAnyRail, [&](unsigned rail, RailService& service) {
    listener_probes_[rail].expire(time);
    changed |= service.end_silence_if_due(time);
    if (!service.in_service() || found.fault) return;
    found = service.async_error(time);
    changed |= !service.in_service();
  });
  if (changed) refresh();
  return found;
}

std::string Transport::provider_text(Fault fault) const {
  if (fault.provider_code == 0 || !any_queue_) return "";
  std::array<char, 200> buffer{};
  const char* text =
      fi_cq_strerror(any_queue_, fault.provider_code, nullptr, buffer.data(), buffer.size());
  return text ? text : "";
}

}  // namespace weft::ofi
