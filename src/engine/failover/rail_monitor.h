// Times the rounds in which each busy peer's rails are judged, and logs the rails that go down,
// turn slow or come back. RailSet holds the rules, and Engine::check_rails acts on the verdicts.
#pragma once

#include <array>
#include <chrono>

#include "engine/peer/peer_table.h"

namespace weft::engine {

class RailMonitor {
 public:
  RailMonitor(const PeerTable& peers, std::chrono::milliseconds timeout)
      : peers_(peers), round_length_(Duration(timeout) / RailSet::kRoundsPerTimeout) {}

  // True if a new round begins now, in which the other functions may be called. Always false if the
  // transport cannot retransmit.
  bool start_round(Time now);
  // Judges the peer's rails for this round, and logs each that has gone down or come back up.
  RailVerdict check(Peer& peer);
  void report_out_of_service(RailMask rails, Fault fault) const;

 private:
  RailRound round_for(const Peer& peer) const;
  void report_down(Peer& peer, const RailChange& change);
  void report_up(const Peer& peer, unsigned rail) const;
  void report_speed(const Peer& peer, unsigned rail);

  const PeerTable& peers_;
  const Duration round_length_;
  Time now_{};  // When the current round began.
  Time next_round_{};
  // For each rail, the earliest time at which its loss may be logged as a warning again.
  std::array<Time, kMaxRails> next_warning_{};
  std::array<Time, kMaxRails> next_slow_warning_{};  // Likewise for its being slow.
};

}  // namespace weft::engine
