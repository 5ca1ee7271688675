// The peer monitor's rules for stalls, silence and lost packets, and the text of its warnings.
#include "engine/peer/peer_monitor.h"

#include <bit>
#include <span>
#include <utility>

#include "common/format.h"
#include "common/journal.h"
#include "common/log.h"
#include "common/serial.h"
#include "engine/connection/connection_errors.h"

namespace weft::engine {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t kIntervalsPerSecond = 1s / kLivenessInterval;

constexpr std::int64_t intervals_in(std::chrono::seconds time) {
  return time.count() * kIntervalsPerSecond;
}

Wait wait_of(const Connection& connection) {
  // A failed, draining or expired connection finishes without the monitor's help.
  if (connection.failure() || connection.ending()) return Wait::nothing;
  if (connection.connecting()) return Wait::answer;
  if (connection.setup_state() == SetupState::unconfirmed)
    return connection.sending() ? Wait::nothing : Wait::confirmation;
  const bool unaccepted = connection.ListItem<Unaccepted>::listed();
  return unaccepted && !connection.peer.control.settled(connection.handshake.ticket)
             ? Wait::queue
             : connection.waits_for();
}

struct Explanation {
  const char *cause, *remedy;
};

Explanation explain(Wait wait, bool silent, bool address_acked) {
  if (wait == Wait::answer) {
    return {"it has not answered a connect",
            "check that it is running; on EFA, give the security group an inbound and an outbound "
            "rule for all traffic that name the group itself"};
  }
  if (silent) return {"it used to answer and has stopped", errors::kSeeHost};
  if (!address_acked)
    return {"it has not confirmed our new addresses, after an abort or a failed rail",
            errors::kCheckPath};
  constexpr const char* kLate =
      "none if that rank is just late; otherwise see what it is waiting for";
  switch (wait) {
    case Wait::grant:
      return {"it has not posted its receive", kLate};
    case Wait::data:
      return {"its data has not come", kLate};
    case Wait::window:
      return {"it has not registered its part of a window", kLate};
    case Wait::queue:
      return {"the local queue is full, or libfabric is still connecting", errors::kCheckPath};
    default:
      return {"a send has left and has not completed", errors::kCheckPath};
  }
}

}  // namespace

bool PeerMonitor::start_interval(Time now) {
  if (now < next_interval_) return false;
  next_interval_ =
      (now < next_interval_ + kLivenessInterval ? next_interval_ : now) + kLivenessInterval;
  return true;
}

Peer* PeerMonitor::on_keepalive(const wire::Keepalive& keepalive, unsigned rail) {
  Peer* peer = peers_.find(keepalive.worker);
  if (!peer || rail >= peer->rails.count()) return nullptr;
  peer->liveness.heard = true;
  peer->liveness.silent_intervals = 0;
  peer->liveness.fault = {};
  peer->liveness.answered |= rail_bit(rail);
  return peer;
}

PeerMonitor::Verdict PeerMonitor::check(Peer& peer) const {
  const std::int64_t warn_at =
      timeouts_.stall_warning > 0s ? intervals_in(timeouts_.stall_warning) + 1 : INT64_MAX;
  // `newly_stalled` and `long_stalled` have a bit for each kind of Wait. A wait that has just
  // become long gets a warning only if no other connection to the peer has had the same kind of
  // wait for longer.
  unsigned newly_stalled = 0, long_stalled = 0;
  bool advanced = false, awaited = false;
  for (Connection& connection : peer.connections) {
    const Wait wait = wait_of(connection);
    const std::uint64_t messages = connection.counters.messages;
    const bool moved = std::exchange(connection.stall.messages_at_last_check, messages) != messages;
    const bool may_last =
        wait == Wait::nothing || wait == Wait::signals || wait == Wait::confirmation;
    connection.stall.intervals = moved || may_last ? 0 : connection.stall.intervals + 1;
    advanced |= moved;
    awaited |= wait != Wait::nothing && wait != Wait::answer;
    if (connection.stall.intervals >= warn_at) {
      (connection.stall.intervals == warn_at ? newly_stalled : long_stalled) |=
          1U << static_cast<unsigned>(wait);
    }
  }
  if (const unsigned news = newly_stalled & ~long_stalled)
    warn(peer, static_cast<Wait>(std::countr_zero(news)));

  if (awaited && !advanced) return count_silence(peer);
  Liveness& liveness = peer.liveness;
  liveness.heard = false;
  liveness.silent_intervals = liveness.incomplete_intervals = 0;
  liveness.answered = 0;
  liveness.requests_due = 0;
  liveness.fault = {};
  return {};
}

// Detects a packet that a failing NIC acknowledged and then lost. Nothing sends that packet again,
// and both ends go on answering keepalives, so both would wait for ever. A waiting receiver
// therefore exchanges counts with its sender, and a connection fails if it stays short of the other
// end's count, or goes on waiting for a fence or an address update to finish, for the whole peer
// timeout.
PeerMonitor::ConnectionVerdict PeerMonitor::check_counts(Connection& connection) const {
  const std::int64_t limit = intervals_in(timeouts_.peer_timeout);
  const Peer& peer = connection.peer;
  if (limit == 0 || !peer.retransmit_agreed || !peer.liveness.answers_unprompted) return {};
  if (connection.stall.expected_count &&
      !precedes(connection.received_count(), *connection.stall.expected_count))
    connection.stall.expected_count.reset();
  const bool overdue = connection.stall.intervals > 0 &&
                       (connection.stall.expected_count || connection.awaits_recovery());
  connection.stall.overdue_intervals = overdue ? connection.stall.overdue_intervals + 1 : 0;
  if (connection.stall.overdue_intervals > limit)
    return {.failure = errors::lost_in_transit(timeouts_.peer_timeout.count())};
  return {.compare_counts = connection.stall.intervals % (limit / 2) == limit / 2 - 1 &&
                            wait_of(connection) == Wait::data};
}

// Counts one more interval in which we waited for the peer and no message came.
PeerMonitor::Verdict PeerMonitor::count_silence(Peer& peer) const {
  Liveness& liveness = peer.liveness;
  const std::int64_t timeout = timeouts_.peer_timeout.count();
  if (timeout == 0 || !liveness.answers_unprompted) return {};
  // Without retransmission, what was sent on a silent rail never arrives, so every rail must
  // answer.
  const RailMask unanswered =
      peer.retransmit_agreed ? 0 : peer.rails.open() & ~(liveness.answered | peer.rails.down());
  if (unanswered == 0) liveness.answered = liveness.incomplete_intervals = 0;
  // The count may have begun up to two intervals after the peer was last heard, so the limit is one
  // interval short of the timeout.
  const std::int64_t limit = intervals_in(timeouts_.peer_timeout) - 1;
  if (++liveness.silent_intervals >= limit)
    return {.failure = errors::peer_silent(timeout, liveness.fault)};
  if (unanswered != 0 && ++liveness.incomplete_intervals > 2 * limit)
    return {.failure = errors::rail_silent(std::countr_zero(unanswered), 2 * timeout)};
  return {.request_keepalive =
              liveness.silent_intervals % std::min(kIntervalsPerSecond, timeout) == 0};
}

void PeerMonitor::warn(Peer& peer, Wait wait) const {
  Liveness& liveness = peer.liveness;
  journal::note(peer.name, "a wait has lasted {} s", timeouts_.stall_warning.count());
  // Only the 1st, 2nd, 4th, 8th and so on of a peer's long waits are logged, so that a rank that is
  // late at every step does not flood the log.
  if (!std::has_single_bit(++liveness.stalls)) return;
  unsigned alike = 0;
  for (const Connection& connection : peer.connections) alike += wait_of(connection) == wait;
  const bool silent = liveness.silent();
  const auto [cause, remedy] = explain(wait, silent, peer.address_acked);
  const Capabilities& capabilities = peers_.capabilities();
  log(Severity::warning,
      formatted("{} has waited {} s for {}{}, on {} connection{} of {}{}: {}. Remedy: {}",
                peers_.name(), timeouts_.stall_warning.count(), peer.name,
                liveness.heard && !silent ? ", which is alive" : "", alike, alike == 1 ? "" : "s",
                joined(std::span(capabilities.nics).first(capabilities.rails), "+"),
                liveness.stalls > 1 ? formatted(" ({} such waits so far)", liveness.stalls) : "",
                cause, remedy));
}

}  // namespace weft::engine
