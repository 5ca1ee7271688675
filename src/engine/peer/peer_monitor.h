// Keeps the one rule for time: a wait ends in an error when the peer is known to be gone, or when a
// fault has kept it from advancing for the peer timeout. The monitor also warns of long waits. It
// works from counts that connections keep anyway, so it costs the data path little.
#pragma once

#include <chrono>

#include "engine/connection/connection.h"
#include "engine/peer/observer.h"
#include "engine/peer/peer_table.h"

namespace weft::engine {

struct Timeouts {
  // How long a fault, or a peer's silence, may keep a connection from advancing. Zero is for ever.
  std::chrono::seconds peer_timeout{0};
  // How long a wait lasts before a warning is logged. Zero turns the warning off.
  std::chrono::seconds stall_warning{0};
  // How long a rail may complete nothing, while another works, before it is marked down. Never
  // zero.
  std::chrono::milliseconds rail_timeout{100};
};

class PeerMonitor {
 public:
  // What the engine should do about one peer.
  struct Verdict {
    std::optional<Error> failure;  // If set, fail the peer's open connections with this error.
    // If true, send our addresses again, since a sick NIC may have lost them or their AddressAck.
    bool repeat_update = false;
    bool ack_overdue = false;  // True if the AddressAck is so late that the peer may have gone.
    bool request_keepalive = false;  // If true, ask the peer for a keepalive on every rail.
  };

  // What the engine should do about one connection.
  struct ConnectionVerdict {
    std::optional<Error> failure;  // If set, fail the connection with this error.
    wire::Close::Reason reason = wire::Close::Reason::aborted;  // What to tell the other end.
    bool compare_counts = false;  // If true, send the other end a CountCheck.
  };

  PeerMonitor(PeerTable& peers, const Timeouts& timeouts, Observer* observer)
      : peers_(peers), timeouts_(timeouts), observer_(observer) {}

  // True if a new liveness interval begins now. The caller then calls check() for every peer.
  bool start_interval(Time now);
  // Times the waits of the peer's connections, and logs a warning if one has become long.
  Verdict check(Peer& peer);
  // Decides whether a fault has held up the connection for too long. The caller must have called
  // check() for its peer in this interval. `moving` is from RailSet::take_moving.
  ConnectionVerdict check(Connection& connection, RailMask moving) const;

  // Records that the keepalive's sender is alive, and returns it. Null if we do not know that peer.
  Peer* on_keepalive(const wire::Keepalive& keepalive, unsigned rail);
  // Passes a note on to the observer. False if there is none, or if we do not know its sender.
  bool on_note(const wire::Note& note, std::span<const std::byte> bytes);
  std::uint64_t advances() const { return advances_; }

 private:
  static void forget_wait(Peer& peer);
  static void forget_silence(Peer& peer);
  Verdict count_silence(Peer& peer) const;
  std::optional<Error> check_control(Peer& peer, bool awaited) const;
  ConnectionVerdict check_obstacle(Connection& connection, RailMask moving) const;
  ConnectionVerdict check_counts(Connection& connection) const;
  void warn(Peer& peer, Wait wait) const;

  PeerTable& peers_;
  const Timeouts timeouts_;
  Observer* const observer_;
  Time next_interval_{};
  std::uint64_t advances_ = 0;  // How many checks of a peer have found that a message had moved.
};

}  // namespace weft::engine
