// A worker's links, and the exchange of addresses that keeps them true.
#pragma once

#include <cstring>
#include <string_view>
#include <unordered_map>

#include "common/serial.h"
#include "engine/peer/control_queue.h"
#include "engine/peer/peer.h"
#include "engine/wire/handle.h"

namespace weft::engine {

class PeerTable {
 public:
  PeerTable(Endpoints& endpoints, ControlQueue& control_queue, WorkerCounters& counters, wire::WorkerId self,
            std::string_view name);

  std::string_view name() const { return {name_.data(), strnlen(name_.data(), name_.size())}; }
  wire::WorkerId self() const { return self_; }
  const Capabilities& capabilities() const { return endpoints_.capabilities(); }

  wire::Handle handle(std::uint64_t listener) const;
  wire::WorkerAddress address_for(const Peer& peer) const;
  std::uint16_t epoch() const { return epoch_; }
  std::uint16_t ingress_epoch() const { return ingress_epoch_; }
  const Memory& scratch() const { return scratch_; }

  // Each finds or makes the link, and gives null if the peer's addresses are unusable.
  Peer* add_from_handle(const wire::Handle& handle);
  Peer* add_from_address(const wire::WorkerAddress& worker_address);

  Peer* find(wire::WorkerId id);
  void for_each(auto visit) {
    for (auto& [id, peer] : peers_) visit(peer);
  }

  void on_address_update(const wire::WorkerAddress& worker_address);
  void on_address_ack(const wire::AddressAck& ack);
  // For a peer that says which of our cards it holds.
  void on_epoch_acked(Peer& peer, std::uint16_t epoch);

  // Sends a packet, so that the link fails if its peer has gone.
  void probe(Peer& peer);

  // Reopens a role's endpoints and tells every peer.
  Fault reopen(Role role);
  // The same for those that could not be opened before.
  void revive();

  void remove_stale_addresses(Peer& peer);
  List<Peer, Busy>& busy() { return busy_; }

  // Once it has no connection and nothing to say, the link goes at a later tick.
  void expire_if_unused(Peer& peer);
  void run_timers(Time now);

  bool all_settled() const;
  std::size_t size() const { return peers_.size(); }

 private:
  Peer& find_or_add(wire::WorkerId id, const wire::Name& name);
  bool apply_address(Peer& peer, const wire::WorkerAddress& worker_address);
  void find_open_rails(Peer& peer) const;
  void announce_to_all();
  bool replace(Peer& peer, std::optional<AddressHandle>& handle, unsigned rail,
               const Address& address);
  void queue_address_ack(Peer& peer);
  void announce(Peer& peer);
  void erase(Peer& peer);

  Endpoints& endpoints_;
  ControlQueue& control_queue_;
  WorkerCounters& counters_;
  const Memory& scratch_;
  const wire::WorkerId self_;
  const wire::Name name_;
  std::uint16_t epoch_ = near_wrap<std::uint16_t>(2);
  std::uint16_t ingress_epoch_ = epoch_;
  List<Peer, Busy> busy_;
  std::unordered_map<wire::WorkerId, Peer> peers_;
  List<Peer, Unused> unused_;
};

}  // namespace weft::engine
