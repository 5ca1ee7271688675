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
#include "engine/p2p/sender.h"
#include "engine/p2p/transfer_errors.h"

namespace weft::engine {
namespace {

using namespace std::chrono_literals;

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

bool is_for_peers_caller(Wait wait) {
  return wait == Wait::grant || wait == Wait::data || wait == Wait::window;
}

// True if the peer's not answering shows a fault. A peer without a backstop thread is silent
// whenever its application makes no call, so only errors count against it.
bool must_answer(const Peer& peer) {
  return peer.liveness.answers_unprompted || peer.rails.failing();
}

// Without retransmission, what was sent on a silent rail never arrives. Gives the rails of such a
// peer that have carried no answer to our last few keepalives.
RailMask silent_rails(const Peer& peer) {
  const Liveness& liveness = peer.liveness;
  if (liveness.incomplete_intervals <= 2 * kIntervalsPerSecond) return 0;
  return peer.rails.open() & ~(liveness.answered | peer.rails.down());
}

// The extra time that the largest stripe which is posted to this peer gets, at 1 MiB a second. A
// slow rail is not a fault, and nothing shows how much of a stripe has been delivered.
std::chrono::seconds time_for_largest_stripe(Peer& peer) {
  std::size_t largest = 0;
  for_each_sender(peer, [&](const Sender& sender) {
    for (const Stripe& stripe : sender.posted) largest = std::max(largest, stripe.source.size());
  });
  return std::chrono::seconds(largest >> 20);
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
    return {"it has not confirmed our new addresses, after an abort", errors::kCheckPath};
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

bool PeerMonitor::on_note(const wire::Note& note, std::span<const std::byte> bytes) {
  if (!observer_ || !peers_.find(note.worker)) return false;
  observer_->on_note(wire::process_of(note.worker), bytes);
  return true;
}

PeerMonitor::Verdict PeerMonitor::check(Peer& peer) {
  const std::int64_t warn_at =
      timeouts_.stall_warning > 0s ? intervals_in(timeouts_.stall_warning) + 1 : INT64_MAX;
  // `newly_stalled` and `long_stalled` have a bit for each kind of Wait. A wait that has just
  // become long gets a warning only if no other connection to the peer has had the same kind of
  // wait for longer.
  unsigned newly_stalled = 0, long_stalled = 0;
  bool advanced = false, awaited = false;
  peer.liveness.longest_stall = 0;
  for (Connection& connection : peer.connections) {
    const Wait wait = wait_of(connection);
    const std::uint64_t messages = connection.counters.messages;
    const bool moved = std::exchange(connection.stall.messages_at_last_check, messages) != messages;
    const bool may_last =
        wait == Wait::nothing || wait == Wait::signals || wait == Wait::confirmation;
    connection.stall.intervals = moved || may_last ? 0 : connection.stall.intervals + 1;
    advanced |= moved;
    awaited |= wait != Wait::nothing && wait != Wait::answer;
    if (wait != Wait::answer && connection.stall.intervals > peer.liveness.longest_stall) {
      peer.liveness.longest_stall = connection.stall.intervals;
      peer.liveness.stalled_on_delivery = !is_for_peers_caller(wait);
    }
    if (connection.stall.intervals >= warn_at) {
      (connection.stall.intervals == warn_at ? newly_stalled : long_stalled) |=
          1U << static_cast<unsigned>(wait);
    }
  }
  advances_ += advanced;
  if (const unsigned news = newly_stalled & ~long_stalled)
    warn(peer, static_cast<Wait>(std::countr_zero(news)));

  if (const std::optional<Error> blocked = check_control(peer, awaited))
    return {.failure = blocked};
  if (!awaited || advanced) forget_silence(peer);
  Verdict verdict = awaited && !advanced ? count_silence(peer) : Verdict{};
  if (verdict.failure) forget_wait(peer);
  std::int64_t& unacked = peer.liveness.unacked_intervals;
  unacked = peer.awaits_ack && peer.control.empty() ? unacked + 1 : 0;
  verdict.ack_overdue = unacked > 1;
  verdict.request_keepalive |= unacked % kIntervalsPerSecond == 2;
  verdict.repeat_update = unacked > 0 && unacked % (2 * kIntervalsPerSecond) == 0;
  return verdict;
}

// Called when the peer's connections fail, so that a new connection gets the whole timeout.
void PeerMonitor::forget_wait(Peer& peer) {
  forget_silence(peer);
  peer.control.age_packets(false);
}

void PeerMonitor::forget_silence(Peer& peer) {
  Liveness& liveness = peer.liveness;
  liveness.heard = false;
  liveness.silent_intervals = liveness.incomplete_intervals = liveness.waiting_intervals = 0;
  liveness.answered = 0;
  liveness.requests_due = 0;
  if (!peer.rails.unreachable()) liveness.fault = {};
}

// Detects a path that passes keepalives but not the larger control packets. If keepalives do not
// pass either, count_silence() gives the error first.
std::optional<Error> PeerMonitor::check_control(Peer& peer, bool awaited) const {
  Liveness& liveness = peer.liveness;
  const unsigned age = peer.control.age_packets(awaited && must_answer(peer) && !liveness.silent());
  // A new connection shows that control packets get through again.
  if (awaited || !peer.control.has_packets()) liveness.given_up = false;
  const std::int64_t limit = intervals_in(timeouts_.peer_timeout);
  if (limit == 0 || age <= limit) return {};
  liveness.given_up = true;
  forget_wait(peer);
  return errors::control_blocked(timeouts_.peer_timeout.count());
}

PeerMonitor::ConnectionVerdict PeerMonitor::check(Connection& connection, RailMask moving) const {
  if (timeouts_.peer_timeout == 0s || connection.failure()) return {};
  const ConnectionVerdict verdict = check_obstacle(connection, moving);
  return verdict.failure ? verdict : check_counts(connection);
}

PeerMonitor::ConnectionVerdict PeerMonitor::check_obstacle(Connection& connection,
                                                           RailMask moving) const {
  StallState& stall = connection.stall;
  Peer& peer = connection.peer;
  const std::uint64_t finished = connection.finished_work();
  const bool advanced = std::exchange(stall.finished_at_last_check, finished) != finished;
  stall.fault_intervals += std::exchange(stall.new_fault, false) ? 1 : 0;
  stall.moving |= moving;
  if (advanced) {
    stall.fault = {};
    stall.fault_intervals = 0;
  }
  const Obstacle obstacle = advanced ? Obstacle::none : connection.obstacle();
  const bool counts = obstacle == Obstacle::gpu ||
                      (obstacle != Obstacle::none && must_answer(peer) && !connection.ending());
  stall.obstructed_intervals = counts ? stall.obstructed_intervals + 1 : 0;
  if (!counts) stall.moving = 0;
  const std::int64_t overdue = stall.obstructed_intervals - intervals_in(timeouts_.peer_timeout);
  if (overdue <= 0) return {};

  const std::int64_t seconds = stall.obstructed_intervals / kIntervalsPerSecond;
  if (obstacle == Obstacle::gpu) return {.failure = errors::gpu_stuck(seconds)};
  if (const Fault fault = peers_.own_fault(peer))
    return {.failure = errors::own_nics_failed(fault)};
  if (peer.liveness.silent()) return {.failure = errors::peer_silent(seconds, peer.liveness.fault)};
  if (obstacle == Obstacle::no_rail) return {.failure = errors::no_rail_left()};
  if (obstacle == Obstacle::no_barrier) return {.failure = errors::no_barrier(seconds)};
  if (obstacle == Obstacle::missing_answer) return {.failure = errors::lost_in_transit(seconds)};
  if (stall.fault_intervals <= 1 && overdue <= intervals_in(time_for_largest_stripe(peer)))
    return {};
  // Without failover, a rail that passes nothing at all is a better explanation than the MTU.
  if (const RailMask silent = silent_rails(peer))
    return {.failure = errors::rail_silent(std::countr_zero(silent), seconds)};
  return {.failure = errors::undelivered(seconds, stall.fault),
          .reason = wire::Close::Reason::undeliverable};
}

// Detects something that completed at its sender and never arrived: a packet that a failing NIC
// acknowledged and then lost, or data that a socket took and cannot deliver. Both ends go on
// answering keepalives, so both would wait for ever. A waiting receiver therefore exchanges counts
// with its sender, and a connection fails if it stays short of the other end's count, or goes on
// waiting for an acknowledgement, for the whole peer timeout.
PeerMonitor::ConnectionVerdict PeerMonitor::check_counts(Connection& connection) const {
  const std::int64_t limit = intervals_in(timeouts_.peer_timeout);
  const Peer& peer = connection.peer;
  // A provider that holds tagged messages for us does not show them, so its counts may differ.
  const Capabilities& capabilities = peers_.capabilities();
  if ((capabilities.tagged && capabilities.sequenced) || !peer.liveness.answers_unprompted)
    return {};
  if (connection.stall.expected_count &&
      !precedes(connection.received_count(), *connection.stall.expected_count))
    connection.stall.expected_count.reset();
  const bool overdue = connection.stall.intervals > 0 &&
                       (connection.stall.expected_count || connection.awaits_acknowledgement());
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
  const auto waited = static_cast<std::uint64_t>(++liveness.waiting_intervals);
  if (timeout == 0 || !must_answer(peer)) {
    // Silence fails nothing here, but a keepalive may still show that the peer has gone. Ever fewer
    // are sent, because they use up the receive buffers of a peer that makes no call.
    constexpr std::uint64_t kLongestGap = 64 * kIntervalsPerSecond;
    return {.request_keepalive = waited >= kIntervalsPerSecond &&
                                 (std::has_single_bit(waited) || waited % kLongestGap == 0)};
  }
  // Without retransmission, what was sent on a silent rail never arrives, so every rail must
  // answer.
  const RailMask unanswered =
      peer.retransmit_agreed ? 0 : peer.rails.open() & ~(liveness.answered | peer.rails.down());
  if (unanswered == 0) liveness.answered = liveness.incomplete_intervals = 0;
  // The count may have begun up to two intervals after the peer was last heard, so the limit is one
  // interval short of the timeout.
  const std::int64_t limit = intervals_in(timeouts_.peer_timeout) - 1;
  if (++liveness.silent_intervals >= limit) {
    const Fault own_fault = peers_.own_fault(peer);
    return {.failure = own_fault ? errors::own_nics_failed(own_fault)
                                 : errors::peer_silent(timeout, liveness.fault)};
  }
  if (unanswered != 0 && ++liveness.incomplete_intervals > limit + kIntervalsPerSecond)
    return {.failure = errors::rail_silent(std::countr_zero(unanswered), timeout)};
  return {.request_keepalive =
              liveness.silent_intervals % std::min<std::int64_t>(kIntervalsPerSecond, timeout) ==
              0};
}

void PeerMonitor::warn(Peer& peer, Wait wait) const {
  Liveness& liveness = peer.liveness;
  journal::note(peer.name, "a wait has lasted {} s", timeouts_.stall_warning.count());
  const bool may_be_anothers_fault = wait != Wait::answer && peer.address_acked &&
                                     (liveness.silent() || is_for_peers_caller(wait));
  if (may_be_anothers_fault && observer_ && observer_->has_verdict()) return;
  // Only the 1st, 2nd, 4th, 8th and so on of a peer's long waits are logged, so that a rank that is
  // late at every step does not flood the log.
  if (!std::has_single_bit(++liveness.stalls)) return;
  unsigned alike = 0;
  std::uint64_t communicator = 0;
  for (const Connection& connection : peer.connections) {
    if (wait_of(connection) != wait) continue;
    // The communicator is named only if all the waiting connections belong to it.
    communicator =
        alike++ == 0 || connection.communicator == communicator ? connection.communicator : 0;
  }
  const bool silent = liveness.silent();
  const auto [cause, remedy] = explain(wait, silent, peer.address_acked);
  const Capabilities& capabilities = peers_.capabilities();
  log(Severity::warning,
      formatted("{} has waited {} s for {}{}, on {} connection{} of {}{}{}: {}. Remedy: {}",
                peers_.name(), timeouts_.stall_warning.count(), peer.name,
                liveness.heard && !silent ? ", which is alive" : "", alike, alike == 1 ? "" : "s",
                joined(std::span(capabilities.nics).first(capabilities.rails), "+"),
                communicator == 0 ? "" : formatted(" in communicator {:#x}", communicator),
                liveness.stalls > 1 ? formatted(" ({} such waits so far)", liveness.stalls) : "",
                cause, remedy));
}

}  // namespace weft::engine
