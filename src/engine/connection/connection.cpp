// A connection's changes of state, and the Close and CountCheck frames that it sends.
#include "engine/connection/connection.h"

#include <algorithm>
#include <utility>

#include "engine/connection/connection_errors.h"
#include "engine/peer/peer_table.h"

namespace weft::engine {
namespace {

using namespace std::chrono_literals;

// How long a connection goes on reading what is on its way, once its peer is known to be gone or
// to need nothing more.
constexpr Duration kDrainTime = 3s;

SetupState first_state(const Identity& identity) {
  if (identity.sending()) return SetupState::connecting;
  return identity.tentative ? SetupState::unconfirmed : SetupState::established;
}

}  // namespace

Connection::Connection(const Identity& identity)
    : Identity(identity), setup_state_(first_state(identity)) {
  peer.connections.push_back(*this);
}

void Connection::stop_connecting() {
  assert(connecting());
  if (trace::Range* range = connect_range.get()) range->end();
  setup_state_ = tentative ? SetupState::unconfirmed : SetupState::established;
  stall.intervals = 0;
}

void Connection::on_confirmed() {
  assert(tentative && (setup_state_ == SetupState::unconfirmed || established()));
  setup_state_ = SetupState::established;
}

void Connection::describe(stats::Device& device, WorkerCounters& totals) const {
  totals.add(*this);
  ++device.failover.connections;
  if (failure_) {
    ++device.failover.failed_connections;
  } else if (!connecting() && !ending_) {
    const RailSet& rails = peer.rails;
    device.failover.unprotected_connections += !peer.retransmit_agreed || rails.count() < 2;
    device.failover.down |= first_rails(rails.count()) & (~rails.open() | rails.down());
    device.failover.slow |= rails.slow();
  }
  if (connecting()) device.add(pending(stats::Work::connect, stats::Awaited::answer));
}

stats::Pending Connection::pending(stats::Work work, stats::Awaited awaited, std::size_t bytes,
                                   RailMask rails) const {
  return {.peer = peer.process,
          .connection = id,
          .stalled_ms = static_cast<std::uint32_t>(std::max<std::int64_t>(stall.intervals - 1, 0) *
                                                   (kLivenessInterval / 1ms)),
          .bytes = static_cast<std::uint32_t>(bytes),
          .rails = static_cast<std::uint8_t>(rails),
          .work = work,
          .awaited = awaited,
          .peer_silent = peer.liveness.silent()};
}

void Connection::fail(const Error& error, wire::Close::Reason reason) {
  if (failure_) return;
  failure_ = error;
  set_gate(gate::kOver);
  TimedConnections::remove(*this);
  queue_close(reason);
}

void Connection::queue_close(wire::Close::Reason reason) {
  if (!std::exchange(close_frame_needed_, false)) return;
  try {
    peer.control.push(wire::encode(wire::Close{.reason = reason,
                                               .from_sender = sending(),
                                               .wants_answer = wants_close_answer_,
                                               .nonce = nonce,
                                               .messages = counters.messages}));
  } catch (const std::bad_alloc&) {
    // Go on without the Close frame, because the caller may be in the middle of an abort, which
    // must finish.
    return;
  }
}

void Connection::queue_count_check() {
  const std::optional<std::uint32_t> count = sent_count();
  if (!count || failure_) return;
  peer.control.push(
      wire::encode(wire::CountCheck{.from_sender = sending(), .count = *count, .nonce = nonce}));
}

void Connection::on_close(const wire::Close& close) {
  using Reason = wire::Close::Reason;
  const bool finished = close.reason == Reason::finished;
  // If the receiver has every message, no write of ours is still to land.
  if (sending() && close.wants_answer && close.messages == counters.messages)
    queue_close(Reason::finished);
  close_frame_needed_ = false;
  if (!sending() && setup_state_ == SetupState::unconfirmed) {
    // A sender can finish only a connection that it has confirmed, so this Close has overtaken its
    // ConnectConfirm.
    if (finished) on_confirmed();
    if (close.reason == Reason::abandoned && ListItem<Unaccepted>::listed()) {
      setup_state_ = SetupState::abandoned;
      // The connection manager closes the connection at its next timer run.
      return timed.ensure_listed(*this);
    }
  }
  const Error error = finished ? errors::peer_closed(close.messages) : errors::peer_aborted();
  if (close.reason == Reason::oversized) {
    fail(errors::peer_saw_oversize());
  } else if (close.reason == Reason::undeliverable) {
    fail(errors::peer_could_not_deliver());
  } else if (!sending() && finished) {
    final_count_ = close.messages;
    // A sender that has finished and exited may still have data in the kernel's or the NIC's
    // queues.
    begin_ending(error, peer.table.patience());
  } else if (sending() && close.messages == counters.messages) {
    peer_has_all_ = true;
    // The receiver has every message, so wait a little for our own completions.
    begin_ending(error, kDrainTime);
  } else {
    // If our own NICs are all out of service, they are why the peer has given up.
    const Fault own_fault = finished ? Fault{} : peer.table.own_fault(peer);
    fail(own_fault ? errors::own_nics_failed(own_fault) : error);
  }
}

void Connection::on_peer_lost(const Error& error) {
  if (connecting()) {
    fail(ending_.value_or(error));
  } else if (!ending_) {
    begin_ending(error, kDrainTime);
  }
}

void Connection::begin_ending(const Error& error, Duration grace) {
  if (failure_) return;
  if (end_state_ == EndState::open) end_state_ = EndState::draining;
  ending_ = error;
  set_gate(gate::kOver);
  grace_length_ = grace;
  grace_ = Deadline(grace);
  timed.ensure_listed(*this);
}

void Connection::check_grace(Time now) {
  if (std::exchange(messages_at_grace_, counters.messages) != counters.messages)
    grace_ = Deadline(grace_length_);
  if (!grace_.passed(now)) return;
  assert(end_state_ != EndState::open);
  end_state_ = EndState::expired;
  TimedConnections::remove(*this);
  // If only our control packets were lost, the peer is alive and may be waiting for one of them, so
  // tell it that we have given up.
  queue_close(wire::Close::Reason::aborted);
}

}  // namespace weft::engine
