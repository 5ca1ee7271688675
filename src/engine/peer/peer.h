// What one worker knows of another worker. All the connections between the two share it.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/deadline.h"
#include "common/list.h"
#include "engine/failover/barriers.h"
#include "engine/failover/rail_set.h"
#include "engine/peer/control_queue.h"
#include "engine/peer/worker_counters.h"
#include "engine/transport.h"
#include "engine/wire/frames.h"

namespace weft::engine {

class Connection;
class PeerTable;

struct Blocked;  // Tags the lists of peers and of senders that have stripes waiting to be posted.
struct Busy;     // Tags the list of peers whose rails the rail monitor checks.
struct OnPeer;   // Tags a peer's list of its connections.
struct Unused;   // Tags the list of peers that may have no connection left.

// The send of one Keepalive frame on one rail.
struct Keepalive : Operation {
  static constexpr Kind kKind = Kind::keepalive;
  Keepalive() : Operation(kKind) {}
  Peer* peer = nullptr;
  unsigned rail = 0;
  Fault fault;  // The fault of the latest keepalive on this rail, or zero if it was delivered.
};

// How often the peer monitor checks each peer. It measures time by counting these intervals, so a
// pause of our own process counts as one interval at most, and is not blamed on a peer.
inline constexpr std::chrono::milliseconds kLivenessInterval{250};
inline constexpr unsigned kIntervalsPerSecond = std::chrono::seconds(1) / kLivenessInterval;

// The evidence of whether a peer is alive, and the keepalives that are owed to it.
struct Liveness {
  bool silent() const { return silent_intervals >= std::chrono::seconds(2) / kLivenessInterval; }

  // True if the peer said in its handshake that it has a backstop thread. A peer without one is
  // silent whenever its application makes no call, so its silence does not show that it is dead.
  bool answers_unprompted = false;
  bool heard = false;  // True if a keepalive has come since we began to wait for the peer.
  // For how many liveness intervals we have waited for the peer without a message or a keepalive.
  std::int64_t silent_intervals = 0;
  // The rails on which a keepalive has come. Cleared each time that all the rails have had one.
  RailMask answered = 0;
  // For how many liveness intervals some rail has been missing from `answered`. Counted only
  // without failover.
  std::int64_t incomplete_intervals = 0;
  std::int64_t waiting_intervals = 0;  // How long we have waited for the peer without a message.
  // For how many liveness intervals our delivered AddressUpdate has had no AddressAck.
  std::int64_t unacked_intervals = 0;
  // True once our control packets have been blocked for the peer timeout. Our Close frames cannot
  // reach the peer then, so we stop answering its keepalives, and it gives up on us in turn.
  bool given_up = false;
  Fault fault;  // The latest fault of a keepalive that we sent. Cleared when the peer sends one.
  // The intervals for which the most stalled connection to the peer has waited, at the last check.
  std::int64_t longest_stall = 0;
  // True if that connection waits for its own data to be delivered, and not for the peer's caller.
  bool stalled_on_delivery = false;
  std::uint32_t stalls = 0;   // How many waits for this peer have lasted long enough for a warning.
  RailMask requests_due = 0;  // Rails that are to carry a keepalive that asks for an answer.
  RailMask one_way_due = 0;   // Rails that are to carry a keepalive that asks for none.
  RailMask in_flight = 0;     // Rails with a keepalive that is posted and has not completed.
  // One operation for each rail, allocated on first use because most peers never need them.
  std::unique_ptr<std::array<Keepalive, kMaxRails>> operations;
};

// How our rail i reaches the peer's rail i. An address is empty until the peer has told it to us,
// and while the peer lacks that endpoint.
struct Path {
  std::optional<AddressHandle> control, egress, ingress;
  RemoteKey scratch_key{};  // The key of the peer's scratch region on this rail.
};

struct Peer : ListItem<Blocked>, ListItem<Busy>, ListItem<Unused> {
  Peer(wire::WorkerId its_id, const ProcessName& its_name, PeerTable& owner, WorkerCounters& totals,
       ControlQueue& control_queue, Barriers& workers_barriers, List<Peer, Busy>& busy)
      : id(its_id),
        table(owner),
        barriers(workers_barriers),
        process(its_name),
        name(process.text()),
        worker_counters(totals),
        counters(totals.row_for(process)),
        control(control_queue, *this),
        busy_(busy) {}

  // Takes the whole name from the handshake. Pointers into `name` are then no longer valid.
  void rename(const ProcessName& whole);
  // Has the rail monitor check this peer from its next round on. Call it whenever work is posted.
  void schedule_rail_check() { busy_.ensure_listed(*this); }
  // Records the fault of an operation that will not be sent again, such as a keepalive.
  void on_rail_fault(unsigned rail, Fault fault);
  // Records the fault of a packet or stripe that will be sent again.
  [[gnu::cold]] void on_retryable_fault(unsigned rail, Fault fault);

  // Tells every connection that this peer has gone, or that a frame to it is lost for good.
  void on_lost(const Error& error);
  // Queues the AddressAck that the peer has asked for, once none of our earlier writes can land.
  void acknowledge_if_due();
  [[gnu::cold]] void announce();  // Queues an AddressUpdate with our current addresses.
  // Fails every connection to this peer whose EndState is open. A draining or expired one is left
  // to its grace period.
  void fail_open_connections(const Error& error);

  // Adds one to a counter, both in this peer's statistics and in the rail's.
  void count(std::uint64_t stats::Traffic::* what, unsigned rail) {
    ++(counters.*what);
    ++(worker_counters.rails[rail].*what);
  }

  const wire::WorkerId id;
  PeerTable& table;
  Barriers& barriers;
  // The handle's short name until the handshake, and the whole name from then on.
  ProcessName process;
  std::string name;  // The text of `process`.
  WorkerCounters& worker_counters;
  stats::Traffic& counters;  // This peer's row in `worker_counters`. It outlives the Peer.

  std::array<Path, kMaxRails> paths;
  RemoteAddr scratch{};  // The peer's scratch region, which empty messages are written to.
  // The epoch of the newest WorkerAddress from the peer. Empty while we have only its handle.
  std::optional<std::uint16_t> epoch;
  std::uint16_t ingress_epoch = 0;  // The epoch in which the peer last reopened its ingress.
  // Addresses that the peer has replaced, each with its rail. They stay in the address vector until
  // no operation on that rail can be using them.
  std::vector<std::pair<unsigned, AddressHandle>> stale_addresses;

  // Without failover, this is false from when we reopen endpoints until the peer acknowledges their
  // new addresses. Grants and data wait meanwhile: the peer would write to a closed endpoint, and
  // the efa fabric refuses an endpoint that it does not know. With failover it is always true.
  bool address_acked = true;
  // True from a fence that the peer's writes may have run into, until it acknowledges our new
  // addresses. Only PeerTable changes it.
  bool awaits_ack = false;
  // True if the peer has not been sent our current addresses, and needs them only with our next
  // grant. A fence therefore costs no packet for a peer that had nothing to write.
  bool update_due = false;
  bool ack_due = false;  // True if the peer has asked for an AddressAck that we have not queued.
  // True if both ends support failover, so that writes lost to a fence are sent again.
  bool retransmit_agreed = false;
  unsigned recovering_senders = 0;  // How many of our senders to this peer are recovering.
  // The rails on which a sick NIC of ours may still send the writes of a failed connection. Our
  // AddressAck waits until those are cancelled, or until the deadline has passed.
  RailMask uncancelled_rails = 0;
  Deadline uncancelled_deadline;

  RailSet rails;
  ControlQueue::PerPeer control;
  Liveness liveness;
  List<Connection, OnPeer> connections;
  List<Sender, Blocked> blocked_senders;
  unsigned eager_packets = 0;  // How many of the worker's eager packets are in use for this peer.
  // When to discard the frames that are still queued after the last connection has closed.
  Deadline linger_deadline;
  Deadline ack_deadline;  // When to stop waiting for an AddressAck after that close.
  // How many eager packets and tagged messages we have posted to this peer. Each takes the new
  // count as its number, for fail_later_messages().
  std::uint64_t messages = 0;

 private:
  List<Peer, Busy>& busy_;
};

}  // namespace weft::engine
