// Owns a worker's peers, and exchanges endpoint addresses with them.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "common/serial.h"
#include "engine/peer/control_queue.h"
#include "engine/peer/peer.h"
#include "engine/wire/handle.h"

namespace weft::engine {

class PeerTable {
 public:
  PeerTable(Endpoints& endpoints, ControlQueue& control_queue, Barriers& barriers,
            WorkerCounters& counters, wire::WorkerId self, const ProcessName& name,
            std::chrono::seconds peer_timeout);

  std::string_view name() const { return name_; }
  wire::WorkerId self() const { return self_; }
  const Capabilities& capabilities() const { return endpoints_.capabilities(); }

  // The peer timeout, for the waits that must end even if the user has turned that timeout off.
  Duration patience() const { return patience_; }
  // Why our own NICs keep us from reaching this peer, or zero if one of its rails is in service.
  Fault own_fault(const Peer& peer) const;
  // True if the peer's worker is known to exist no longer. Ask only while it cannot be reached.
  bool has_gone(const Peer& peer);

  wire::Handle handle(std::uint32_t listener) const;
  // Gives our own addresses, as they should be sent to this peer.
  wire::WorkerAddress address_for(const Peer& peer) const;
  // The version of our addresses. It rises whenever one that peers know has changed.
  std::uint16_t epoch() const { return epoch_; }
  // The epoch in which ingress was last reopened.
  std::uint16_t ingress_epoch() const { return ingress_epoch_; }
  // A small registered region, which stands in for the buffer of an empty message and receives the
  // byte that a flush reads.
  const Memory& scratch() const { return scratch_; }

  // add_from_handle() and add_from_address() find or add the peer, and give null if its addresses
  // cannot be used.
  Peer* add_from_handle(const wire::Handle& handle);
  Peer* add_from_address(const wire::WorkerAddress& worker_address);

  Peer* find(wire::WorkerId id);
  void for_each(auto visit) {
    for (auto& [id, peer] : peers_) visit(peer);
  }

  void on_address_update(const wire::WorkerAddress& worker_address);
  void on_address_ack(const wire::AddressAck& ack);
  // Handles the peer's acknowledgement of our addresses of this epoch. If they are out of date, the
  // peer is sent the current ones.
  void on_epoch_acked(Peer& peer, std::uint16_t epoch);

  // Makes sure that a frame is queued for the peer, so that its connections fail if it has gone.
  void check_reachable(Peer& peer);

  // Called just before a fence, for a peer whose writes may run into it. That peer is told at once,
  // and the closed endpoints' addresses stay reserved until it has answered.
  void expect_ack(Peer& peer);
  void stop_expecting_ack(Peer& peer);
  bool awaits_acks() const { return awaited_acks_ > 0; }
  // Ends the reservation of our closed ingress addresses, unless a write to one may still come.
  void release_closed_addresses();
  // Reopens one role's endpoints on these rails, and tells the peers that need to know.
  Fault reopen(Role role, RailMask rails);
  // Tells every peer that rails have gone out of service, or have come back.
  void on_rails_changed();
  void remove_stale_addresses(Peer& peer);
  // The peers whose rails the rail monitor should check. Peer::schedule_rail_check adds one.
  List<Peer, Busy>& busy() { return busy_; }

  // Has a later timer run remove the peer, once it has no connection and nothing queued or in
  // flight.
  void expire_if_unused(Peer& peer);
  void run_timers(Time now);

  // True if every frame that is queued or owed, to any peer, has been sent or discarded.
  bool all_settled() const;
  std::size_t size() const { return peers_.size(); }

 private:
  Peer& find_or_add(wire::WorkerId id, const ProcessName& name);
  bool apply_address(Peer& peer, const wire::WorkerAddress& worker_address);
  bool has_newly_lost_rails() const {
    return (endpoints_.missing() & ~barriers_.out_of_service) != 0;
  }
  void find_open_rails(Peer& peer) const;
  bool replace(Peer& peer, std::optional<AddressHandle>& handle, unsigned rail,
               const Address& address);
  void erase(Peer& peer);

  Endpoints& endpoints_;
  ControlQueue& control_queue_;
  Barriers& barriers_;
  WorkerCounters& counters_;
  const Memory& scratch_;
  const wire::WorkerId self_;
  const ProcessName process_;
  const std::string name_;
  const Duration patience_;
  unsigned awaited_acks_ = 0;  // How many peers have `awaits_ack` set.
  std::uint16_t epoch_ = near_wrap<std::uint16_t>(2);
  std::uint16_t ingress_epoch_ = epoch_;
  List<Peer, Busy> busy_;
  std::unordered_map<wire::WorkerId, Peer> peers_;
  List<Peer, Unused> unused_;
};

}  // namespace weft::engine
