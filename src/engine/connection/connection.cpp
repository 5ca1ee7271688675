#include "engine/connection/connection.h"

#include <algorithm>
#include <utility>

#include "engine/connection/errors.h"

namespace weft::engine {
namespace {

using namespace std::chrono_literals;

// A peer that has finished and exited may still have data in the kernel's or the NIC's queues.
constexpr Duration kGraceAfterClose = 30s;
constexpr Duration kGraceAfterLoss = 3s;

}  // namespace

Connection::Connection(const Identity& identity) : Identity(identity) {
  link.connections.push_back(*this);
}

void Connection::describe(stats::Device& device, WorkerCounters& ledger) const {
  ledger.add(*this);
  if (dialling) device.add(pending(stats::Work::connect, stats::Awaited::answer));
}

stats::Pending Connection::pending(stats::Work work, stats::Awaited awaited, std::size_t bytes,
                                   RailMask rails) const {
  return {.peer = {link.name},
          .connection = id,
          .stalled_ms = static_cast<std::uint32_t>(std::max<std::int64_t>(stalled_rounds - 1, 0) *
                                                   (kWatchRound / 1ms)),
          .bytes = static_cast<std::uint32_t>(bytes),
          .rails = static_cast<std::uint8_t>(rails),
          .work = work,
          .awaited = awaited,
          .peer_silent = link.vitals.silent()};
}

void Connection::fail(const Error& error, wire::Close::Reason reason) {
  if (failure_) return;
  failure_ = error;
  TimedConnections::remove(*this);
  say_goodbye(reason);
}

void Connection::say_goodbye(wire::Close::Reason reason) {
  if (!std::exchange(goodbye_needed_, false)) return;
  try {
    link.notify(wire::encode(wire::Close{.reason = reason,
                                         .from_sender = direction == Direction::sending,
                                         .nonce = nonce,
                                         .messages = counters.messages}));
  } catch (const std::bad_alloc&) {
    return;  // A goodbye is a courtesy, and the abort that it is part of must go on.
  }
}

void Connection::say_tally() {
  const std::optional<std::uint32_t> count = given();
  if (!count || failure_) return;
  link.notify(wire::encode(wire::Tally{
      .from_sender = direction == Direction::sending, .count = *count, .nonce = nonce}));
}

void Connection::on_close(const wire::Close& close) {
  using Reason = wire::Close::Reason;
  goodbye_needed_ = false;
  const bool finished = close.reason == Reason::finished;
  if (direction == Direction::receiving && confirmation == Confirmation::pending) {
    // A sender can finish only what it has confirmed, so this Close has overtaken the Confirm.
    if (finished) confirmation = Confirmation::given;
    if (close.reason == Reason::abandoned && ListItem<Unaccepted>::listed()) {
      confirmation = Confirmation::abandoned;
      return timed.ensure_listed(*this);  // The switchboard closes it at its next tick.
    }
  }
  const Error error = finished ? errors::peer_closed(close.messages) : errors::peer_aborted();
  if (close.reason == Reason::oversized) {
    fail(errors::peer_saw_oversize());
  } else if (direction == Direction::receiving && finished) {
    promised_ = close.messages;
    begin_ending(error, kGraceAfterClose);
  } else if (direction == Direction::sending && close.messages == counters.messages) {
    peer_has_all_ = true;
    begin_ending(error, kGraceAfterLoss);  // It has everything: let our completions come in.
  } else {
    fail(error);
  }
}

void Connection::on_link_lost(Fault fault) {
  if (dialling) {
    fail(ending_.value_or(errors::link_lost(fault)));
  } else if (!ending_) {
    begin_ending(errors::link_lost(fault), kGraceAfterLoss);
  }
}

void Connection::begin_ending(const Error& error, Duration grace) {
  if (failure_) return;
  ending_ = error;
  grace_ = Deadline(grace);
  timed.ensure_listed(*this);
}

void Connection::check_grace(Time now) {
  if (!grace_.passed(now)) return;
  given_up_ = true;
  TimedConnections::remove(*this);
  // If only frames were lost, the peer is alive and may be waiting for one.
  say_goodbye(wire::Close::Reason::aborted);
}

}  // namespace weft::engine
