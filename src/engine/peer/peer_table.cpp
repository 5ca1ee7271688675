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

PeerTable::PeerTable(Endpoints& endpoints, ControlQueue& control_queue, WorkerCounters& counters,
                     wire::WorkerId self, std::string_view name)
    : endpoints_(endpoints),
      control_queue_(control_queue),
      counters_(counters),
      scratch_(endpoints.allocate(kLine)),
      self_(self),
      name_(wire::to_field<wire::Name>(name)) {
  for (unsigned rail = 0; trace::on() && rail < capabilities().rails; ++rail) {
    trace::mark(trace::OpenRail{rail_of(capabilities(), rail)});
  }
}

wire::Handle PeerTable::handle(std::uint64_t listener) const {
  wire::Handle handle{.worker = self_,
                      .listener = listener,
                      .family = wire::to_field<wire::Family>(endpoints_.capabilities().family),
                      .name = name_};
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
               .name = name_,
               .epoch = epoch_,
               .ingress_epoch = ingress_epoch_,
               .rails = endpoints_.capabilities().rails,
               .wants_ack = !peer.address_acked,
               .can_retransmit = capabilities().can_retransmit,
               .standby = static_cast<std::uint8_t>(capabilities().standby)}};
  for (unsigned rail = 0; rail < worker_address.head.rails; ++rail) {
    worker_address.rails[rail] = {.control = endpoints_.address(rail, Role::control),
                                  .egress = endpoints_.address(rail, Role::egress),
                                  .ingress = endpoints_.address(rail, Role::ingress),
                                  .scratch_key = scratch_.keys[rail]};
  }
  return worker_address;
}

Peer& PeerTable::find_or_add(wire::WorkerId id, const wire::Name& name) {
  Peer& peer =
      peers_.try_emplace(id, id, wire::from_field(name), *this, counters_, control_queue_, busy_)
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
  Peer& peer = find_or_add(handle.worker, handle.name);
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
    if (path.control && (!peer.epoch || (path.egress && path.ingress))) open |= rail_bit(rail);
  }
  peer.rails.set_open(open & ~endpoints_.missing());
  peer.schedule_rail_check();
}

Peer* PeerTable::add_from_address(const wire::WorkerAddress& worker_address) {
  Peer& peer = find_or_add(worker_address.head.worker, worker_address.head.name);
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
    if (!peer.epoch && ours != worker_address.head.rails) {
      log(Severity::startup,
          formatted("has {} rails and {} has {}: using the first {} between them", ours, peer.name,
                    worker_address.head.rails, rails));
    }
    peer.scratch = worker_address.head.scratch;
    peer.epoch = worker_address.head.epoch;
    peer.ingress_epoch = worker_address.head.ingress_epoch;
    if (peer.fence_requested_for != peer.ingress_epoch) peer.fence_requested_for.reset();
    peer.retransmit_agreed =
        capabilities().can_retransmit && worker_address.head.can_retransmit != 0;
    peer.rails.configure(rails, capabilities().standby | worker_address.head.standby);
    find_open_rails(peer);
  }
  remove_stale_addresses(peer);
  if (worker_address.head.wants_ack) queue_address_ack(peer);
  return true;
}

void PeerTable::queue_address_ack(Peer& peer) {
  peer.control.push(wire::encode(wire::AddressAck{.epoch = *peer.epoch, .worker = self_}));
}

void PeerTable::check_reachable(Peer& peer) {
  if (peer.epoch && !peer.control.has_frames()) queue_address_ack(peer);
}

// Inserts an address, and stores its handle in place of the old one. False if the provider refuses
// it. With failover over several rails, an address of all zeros stands for a missing endpoint.
bool PeerTable::replace(Peer& peer, std::optional<AddressHandle>& handle, unsigned rail,
                        const Address& address) {
  const bool missing = capabilities().fails_over() && address == Address{};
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
  // An update from an unknown peer has overtaken that peer's ConnectRequest, and can be dropped.
  // Our ConnectReply will show the peer that we hold an old address, and it will send the update
  // again.
  Peer* peer = find(worker_address.head.worker);
  if (!peer || apply_address(*peer, worker_address)) return;
  for (Connection& connection : peer->connections) {
    connection.fail(errors::unusable_addresses());
  }
}

void PeerTable::on_address_ack(const wire::AddressAck& ack) {
  Peer* peer = find(ack.worker);
  if (peer && ack.epoch == epoch_) on_epoch_acked(*peer, ack.epoch);
}

void PeerTable::on_epoch_acked(Peer& peer, std::uint16_t epoch) {
  if (epoch != epoch_) return announce(peer);
  peer.address_acked = true;
  peer.control.wake();
}

Fault PeerTable::reopen(Role role) {
  const trace::Scope scope([&] { return trace::Reopen{{.ingress = role == Role::ingress}}; });
  const Fault fault = endpoints_.reopen(role, kAnyRail);
  ++epoch_;
  if (role == Role::ingress) ingress_epoch_ = epoch_;
  if (fault) return fault;
  const char* what = role == Role::ingress ? "reopened its ingress endpoints, to stop writes to it"
                                           : "reopened its egress endpoints, to end sends";
  journal::note({}, what);
  log(Severity::detail, what);
  announce_to_all();
  return {};
}

void PeerTable::revive() {
  if (endpoints_.missing() == 0 || endpoints_.revive() == 0) return;
  journal::note({}, "opened endpoints that were missing");
  ++epoch_;
  announce_to_all();
}

void PeerTable::announce_to_all() {
  for (auto& [id, peer] : peers_) find_open_rails(peer);
  for (auto& [id, peer] : peers_) {
    if (peer.rails.count() > 0) announce(peer);
  }
}

void PeerTable::announce(Peer& peer) {
  peer.address_acked = false;
  const wire::WorkerAddress worker_address = address_for(peer);
  peer.control.push(wire::encode(wire::AddressUpdate{}, &worker_address));
}

void PeerTable::expire_if_unused(Peer& peer) {
  peer.linger_deadline = Deadline(1s);
  unused_.ensure_listed(peer);
}

void PeerTable::run_timers(Time now) {
  for (Peer& peer : unused_) {
    if (!peer.connections.empty()) {
      unused_.remove(peer);
      continue;
    }
    // Queued frames are given up after a while, because TCP providers answer "try again" for ever
    // when the peer has gone.
    if (peer.linger_deadline.passed(now)) control_queue_.discard(peer);
    if (peer.control.empty() && peer.liveness.in_flight == 0 && !peer.rails.any_in_use())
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
  return std::ranges::all_of(peers_,
                             [](const auto& entry) { return entry.second.control.all_settled(); });
}

}  // namespace weft::engine
