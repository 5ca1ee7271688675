// Adds and removes peers, and keeps both sides' addresses up to date when endpoints are reopened.
#include "engine/peer/peer_table.h"

#include <algorithm>

#include "common/format.h"
#include "common/journal.h"
#include "common/log.h"
#include "engine/connection/connection.h"
#include "engine/connection/connection_errors.h"
#include "engine/connection/trace_names.h"

namespace weft::engine {

using namespace std::chrono_literals;

PeerTable::PeerTable(Endpoints& endpoints, ControlQueue& control_queue, Barriers& barriers,
                     WorkerCounters& counters, wire::WorkerId self, const ProcessName& name,
                     std::chrono::seconds peer_timeout)
    : endpoints_(endpoints),
      control_queue_(control_queue),
      barriers_(barriers),
      counters_(counters),
      scratch_(endpoints.allocate(kLine)),
      self_(self),
      process_(name),
      name_(name.text()),
      patience_(peer_timeout > 0s ? peer_timeout : 30s) {
  for (unsigned rail = 0; trace::on() && rail < capabilities().rails; ++rail) {
    trace::mark(trace::OpenRail{rail_of(capabilities(), rail)});
  }
}

wire::Handle PeerTable::handle(std::uint32_t listener) const {
  wire::Handle handle{.worker = self_,
                      .listener = listener,
                      .family = wire::to_field<wire::Family>(endpoints_.capabilities().family),
                      .name = wire::shorten(process_)};
  handle.rails = std::min<unsigned>(handle.control.size(), endpoints_.capabilities().rails);
  for (unsigned rail = 0; rail < handle.rails; ++rail) {
    handle.control[rail] = endpoints_.address(rail, Role::control);
  }
  return handle;
}

wire::WorkerAddress PeerTable::address_for(const Peer& peer) const {
  wire::WorkerAddress worker_address{
      .head = {.worker = self_,
               .scratch = scratch_.remote_start,
               .host = process_.host,
               .pid = process_.pid,
               .rank = process_.rank,
               .epoch = epoch_,
               .ingress_epoch = ingress_epoch_,
               .rails = endpoints_.capabilities().rails,
               .wants_ack = !peer.address_acked || peer.awaits_ack,
               .can_retransmit = capabilities().can_retransmit,
               .standby = static_cast<std::uint8_t>(capabilities().standby)}};
  for (unsigned rail = 0; rail < worker_address.head.rails; ++rail) {
    worker_address.rails[rail] = {.control = endpoints_.address(rail, Role::control),
                                  .egress = capabilities().can_retransmit
                                                ? Address{}
                                                : endpoints_.address(rail, Role::egress),
                                  .ingress = endpoints_.address(rail, Role::ingress),
                                  .scratch_key = scratch_.keys[rail]};
  }
  return worker_address;
}

Peer& PeerTable::find_or_add(wire::WorkerId id, const ProcessName& name) {
  Peer& peer = peers_.try_emplace(id, id, name, *this, counters_, control_queue_, barriers_, busy_)
                   .first->second;
  // A later timer run removes the new peer, unless the caller gives it a connection.
  expire_if_unused(peer);
  return peer;
}

Peer* PeerTable::find(wire::WorkerId id) {
  const auto at = peers_.find(id);
  return at == peers_.end() ? nullptr : &at->second;
}

Peer* PeerTable::add_from_handle(const wire::Handle& handle) {
  Peer& peer = find_or_add(handle.worker, {.id = wire::process_of(handle.worker),
                                           .host = {wire::from_field(handle.name)}});
  if (peer.rails.count() > 0) return &peer;
  const unsigned rails = std::min(handle.rails, endpoints_.capabilities().rails);
  for (unsigned rail = 0; rail < rails; ++rail) {
    if (!replace(peer, peer.paths[rail].control, rail, handle.control[rail])) return nullptr;
  }
  peer.rails.configure(rails, capabilities().standby);
  find_open_rails(peer);
  return &peer;
}

void PeerTable::find_open_rails(Peer& peer) const {
  RailMask open = 0;
  for (unsigned rail = 0; rail < peer.rails.count(); ++rail) {
    const Path& path = peer.paths[rail];
    if (path.control && (!peer.epoch || path.ingress)) open |= rail_bit(rail);
  }
  peer.rails.set_open(open & ~endpoints_.missing());
  peer.schedule_rail_check();
}

Peer* PeerTable::add_from_address(const wire::WorkerAddress& worker_address) {
  Peer& peer = find_or_add(worker_address.head.worker, worker_address.head.name());
  return apply_address(peer, worker_address) ? &peer : nullptr;
}

// Takes over the peer's addresses if they are newer than those that we have, and acknowledges them
// if asked to. False if they cannot be used.
bool PeerTable::apply_address(Peer& peer, const wire::WorkerAddress& worker_address) {
  const unsigned ours = endpoints_.capabilities().rails;
  const unsigned rails = std::min(ours, worker_address.head.rails);
  if (peer.epoch && rails != peer.rails.count()) return false;
  if (!peer.epoch || precedes(*peer.epoch, worker_address.head.epoch)) {
    for (unsigned rail = 0; rail < rails; ++rail) {
      Path& path = peer.paths[rail];
      const wire::WorkerAddress::Rail& theirs = worker_address.rails[rail];
      if (!replace(peer, path.control, rail, theirs.control) ||
          !replace(peer, path.egress, rail, theirs.egress) ||
          !replace(peer, path.ingress, rail, theirs.ingress)) {
        find_open_rails(peer);
        return false;
      }
      path.scratch_key = theirs.scratch_key;
    }
    if (!peer.epoch) peer.rename(worker_address.head.name());
    if (!peer.epoch && ours != worker_address.head.rails) {
      log(Severity::startup,
          formatted("has {} rails and {} has {}: using the first {} between them", ours, peer.name,
                    worker_address.head.rails, rails));
    }
    peer.scratch = worker_address.head.scratch;
    peer.epoch = worker_address.head.epoch;
    const std::uint16_t previous_epoch =
        std::exchange(peer.ingress_epoch, worker_address.head.ingress_epoch);
    peer.retransmit_agreed =
        capabilities().can_retransmit && worker_address.head.can_retransmit != 0;
    peer.rails.configure(rails, capabilities().standby | worker_address.head.standby);
    find_open_rails(peer);
    peer.address_acked |= peer.retransmit_agreed;
    // An older request is dropped, so that no AddressAck leaves before every sender has heard of
    // the fence.
    peer.ack_due = false;
    for (Connection& connection : peer.connections) {
      if (previous_epoch != peer.ingress_epoch)
        connection.on_peer_fence(previous_epoch, worker_address.head.wants_ack != 0);
    }
  }
  remove_stale_addresses(peer);
  peer.ack_due |= worker_address.head.wants_ack != 0;
  peer.acknowledge_if_due();
  return true;
}

void PeerTable::check_reachable(Peer& peer) {
  peer.ack_due |= !peer.control.has_frames();
  peer.acknowledge_if_due();
}

Fault PeerTable::own_fault(const Peer& peer) const {
  const RailMask in_service = first_rails(peer.rails.count()) & ~endpoints_.missing();
  return in_service == 0 ? endpoints_.why_missing() : Fault{};
}

// Every rail that is not down must agree, because a sick NIC may answer for a live worker as if it
// had gone.
bool PeerTable::has_gone(const Peer& peer) {
  const RailMask rails = peer.rails.open() & ~peer.rails.down();
  if (rails == 0 || !peer.liveness.operations) return false;
  bool gone = true;
  for (unsigned rail = 0; rail < peer.rails.count(); ++rail) {
    const std::optional<AddressHandle>& control = peer.paths[rail].control;
    if (control && has_rail(rails, rail))
      gone &= endpoints_.has_gone(rail, *control, (*peer.liveness.operations)[rail].fault);
  }
  return gone;
}

// Inserts an address, and stores its handle in place of the old one. False if the provider refuses
// it. An address of all zeros stands for an endpoint that is out of use.
bool PeerTable::replace(Peer& peer, std::optional<AddressHandle>& handle, unsigned rail,
                        const Address& address) {
  const bool missing = address == Address{};
  const auto inserted = missing ? std::nullopt : endpoints_.insert(rail, address);
  if (!inserted && !missing) return false;
  if (handle && handle == inserted) {
    // The address has not changed, so drop the extra reference that was just taken.
    endpoints_.remove(rail, *handle);
  } else if (handle) {
    peer.stale_addresses.emplace_back(rail, *handle);
  }
  handle = inserted;
  return true;
}

void PeerTable::remove_stale_addresses(Peer& peer) {
  std::erase_if(peer.stale_addresses, [&](const auto& stale) {
    const auto& [rail, handle] = stale;
    if (peer.rails.in_use(rail)) return false;
    endpoints_.remove(rail, handle);
    return true;
  });
}

void PeerTable::on_address_update(const wire::WorkerAddress& worker_address) {
  // An update from an unknown peer has overtaken that peer's ConnectRequest, or has come after our
  // last connection to it closed. Either way the peer may be waiting for an AddressAck.
  const wire::WorkerAddress::Head& head = worker_address.head;
  Peer* peer = find(head.worker);
  if (!peer && head.wants_ack != 0) peer = &find_or_add(head.worker, head.name());
  if (!peer || apply_address(*peer, worker_address)) return;
  for (Connection& connection : peer->connections) {
    connection.fail(errors::unusable_addresses());
  }
}

void PeerTable::on_address_ack(const wire::AddressAck& ack) {
  Peer* peer = find(ack.worker);
  if (!peer || ack.epoch != epoch_) return;
  stop_expecting_ack(*peer);
  on_epoch_acked(*peer, ack.epoch);
}

void PeerTable::on_epoch_acked(Peer& peer, std::uint16_t epoch) {
  if (epoch != epoch_) return peer.announce();
  peer.address_acked = true;
  peer.control.wake();
}

void PeerTable::expect_ack(Peer& peer) {
  if (!std::exchange(peer.awaits_ack, true)) ++awaited_acks_;
}

void PeerTable::stop_expecting_ack(Peer& peer) {
  if (std::exchange(peer.awaits_ack, false) && --awaited_acks_ == 0) release_closed_addresses();
}

// Who may still write to a rail that has just gone out of service is not known until its fence.
void PeerTable::release_closed_addresses() {
  if (awaits_acks() || barriers_.copies_settling || has_newly_lost_rails()) return;
  endpoints_.settle_closed_addresses(false);
}

Fault PeerTable::reopen(Role role, RailMask rails) {
  const bool ingress = role == Role::ingress;
  const trace::Scope scope([&] { return trace::Reopen{{.ingress = ingress}}; });
  const Fault fault = endpoints_.reopen(role, rails);
  const bool known_to_peers = ingress || !capabilities().can_retransmit;
  if (known_to_peers) ++epoch_;
  if (ingress) ingress_epoch_ = epoch_;
  if (fault) return fault;
  const char* what = ingress ? "reopened its ingress endpoints, to stop writes to it"
                             : "reopened its egress endpoints, to end sends";
  journal::note({}, what);
  log(Severity::detail, what);
  if (!known_to_peers) return {};
  release_closed_addresses();
  // If a rail has gone out of service, on_rails_changed() follows and tells every peer.
  const bool more_news = has_newly_lost_rails();
  for (auto& [id, peer] : peers_) {
    peer.update_due = peer.rails.count() > 0;
    const bool urgent = peer.awaits_ack || !peer.retransmit_agreed;
    if (peer.update_due && urgent && !more_news) peer.announce();
  }
  return {};
}

void PeerTable::on_rails_changed() {
  ++epoch_;
  for (auto& [id, peer] : peers_) find_open_rails(peer);
  for (auto& [id, peer] : peers_) {
    if (peer.rails.count() > 0) peer.announce();
  }
}

void PeerTable::expire_if_unused(Peer& peer) {
  peer.linger_deadline = Deadline(1s);
  peer.ack_deadline = Deadline(patience_);
  unused_.ensure_listed(peer);
}

void PeerTable::run_timers(Time now) {
  for (Peer& peer : unused_) {
    if (!peer.connections.empty()) {
      unused_.remove(peer);
      continue;
    }
    peer.acknowledge_if_due();
    // A paused peer may still use an old grant, so our closed addresses stay reserved for it.
    if (!capabilities().close_cancels_writes || peer.ack_deadline.passed(now))
      stop_expecting_ack(peer);
    // Queued frames are given up after a while, because TCP providers answer "try again" for ever
    // when the peer has gone.
    if (peer.linger_deadline.passed(now)) control_queue_.discard(peer);
    if (peer.control.empty() && peer.liveness.in_flight == 0 && peer.eager_packets == 0 &&
        !peer.ack_due && !peer.awaits_ack && peer.uncancelled_rails == 0 &&
        !peer.rails.any_in_use())
      erase(peer);
  }
}

void PeerTable::erase(Peer& peer) {
  remove_stale_addresses(peer);
  for (unsigned rail = 0; rail < kMaxRails; ++rail) {
    const Path& path = peer.paths[rail];
    for (const std::optional<AddressHandle>& handle : {path.control, path.egress, path.ingress}) {
      if (handle) endpoints_.remove(rail, *handle);
    }
  }
  peers_.erase(wire::WorkerId{peer.id});
}

bool PeerTable::all_settled() const {
  return std::ranges::all_of(peers_, [](const auto& entry) {
    return entry.second.control.all_settled() && !entry.second.ack_due;
  });
}

}  // namespace weft::engine
