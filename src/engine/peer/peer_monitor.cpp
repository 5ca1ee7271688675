#include "engine/peer/peer_monitor.h"

#include <bit>
#include <span>
#include <utility>

#include "common/format.h"
#include "common/journal.h"
#include "common/log.h"
#include "common/serial.h"
#include "engine/connection/errors.h"

namespace weft::engine {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t kRoundsPerSecond = 1s / kWatchRound;

constexpr std::int64_t rounds_in(std::chrono::seconds time) {
  return time.count() * kRoundsPerSecond;
}

Wait wait_of(const Connection& connection) {
  if (connection.failure() || connection.ending())
    return Wait::nothing;  // Those end by themselves.
  if (connection.dialling) return Wait::answer;
  if (connection.confirmation == Confirmation::pending)
    return connection.direction == Direction::receiving ? Wait::confirmation : Wait::nothing;
  const bool unaccepted = connection.ListItem<Unaccepted>::listed();
  return unaccepted && !connection.link.settled(connection.handshake.ticket)
             ? Wait::queue
             : connection.waits_for();
}

struct Explanation {
  const char *cause, *remedy;
};

Explanation explain(Wait wait, bool silent, bool knows_us) {
  if (wait == Wait::answer) {
    return {"it has not answered a connect",
            "check that it is running; on EFA, give the security group an inbound and an outbound "
            "rule for all traffic that name the group itself"};
  }
  if (silent) return {"it used to answer and has stopped", errors::kSeeHost};
  if (!knows_us)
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

void Watch::tick(Time now) {
  if (now < next_round_) return;
  next_round_ = (now < next_round_ + kWatchRound ? next_round_ : now) + kWatchRound;
  directory_.for_each([&](Link& link) { look_at(link); });
}

bool Watch::on_pulse(const wire::Pulse& pulse, unsigned rail) {
  Link* link = directory_.find(pulse.worker);
  if (!link || rail >= link->rails) return false;
  link->vitals.heard = true;
  link->vitals.silent_rounds = 0;
  link->vitals.fault = {};
  link->vitals.answered |= rail_bit(rail);
  if (pulse.wants_answer) pulses_.tell(*link, rail_bit(rail));
  return true;
}

void Watch::look_at(Link& link) {
  const std::int64_t warn_at =
      patience_.stall_warning > 0s ? rounds_in(patience_.stall_warning) + 1 : INT64_MAX;
  unsigned newly_stalled = 0, long_stalled = 0;  // A bit for each kind of wait.
  bool advanced = false, awaited = false;
  for (Connection& connection : link.connections) {
    const Wait wait = wait_of(connection);
    const std::uint64_t messages = connection.counters.messages;
    const bool moved = std::exchange(connection.messages_last_round, messages) != messages;
    const bool may_last =
        wait == Wait::nothing || wait == Wait::signals || wait == Wait::confirmation;
    connection.stalled_rounds = moved || may_last ? 0 : connection.stalled_rounds + 1;
    if (link.repairs) audit(connection, wait);
    advanced |= moved;
    awaited |= wait != Wait::nothing && wait != Wait::answer;
    if (connection.stalled_rounds >= warn_at) {
      (connection.stalled_rounds == warn_at ? newly_stalled : long_stalled) |=
          1U << static_cast<unsigned>(wait);
    }
  }
  if (const unsigned news = newly_stalled & ~long_stalled)
    warn(link, static_cast<Wait>(std::countr_zero(news)));

  Vitals& vitals = link.vitals;
  if (awaited && !advanced) {
    count_silence(link);
  } else {
    vitals.heard = false;
    vitals.silent_rounds = vitals.incomplete_rounds = 0;
    vitals.answered = 0;
    vitals.questions_due = 0;
    vitals.fault = {};
  }
  if (!link.connections.empty()) pulses_.retry(link);
}

// A NIC that fails may have acknowledged a packet that it never hands over. Nothing repeats that
// packet, and both ends would go on answering pulses.
void Watch::audit(Connection& connection, Wait wait) const {
  const std::int64_t limit = rounds_in(patience_.peer_timeout);
  if (limit == 0 || !connection.link.vitals.answers_unprompted) return;
  if (connection.owed && !precedes(connection.taken(), *connection.owed)) connection.owed.reset();
  const bool overdue =
      connection.stalled_rounds > 0 && (connection.owed || connection.awaits_repair());
  connection.overdue_rounds = overdue ? connection.overdue_rounds + 1 : 0;
  if (connection.overdue_rounds > limit) {
    connection.fail(errors::lost_in_transit(patience_.peer_timeout.count()));
  } else if (wait == Wait::data && connection.stalled_rounds % (limit / 2) == limit / 2 - 1) {
    connection.say_tally();
  }
}

void Watch::count_silence(Link& link) {
  Vitals& vitals = link.vitals;
  const std::int64_t timeout = patience_.peer_timeout.count();
  if (timeout == 0 || !vitals.answers_unprompted) return;
  const auto fail_all = [&](const Error& error) {
    for (Connection& connection : link.connections) {
      if (!connection.ending()) connection.fail(error);
    }
  };
  // Without repair, what a silent rail has swallowed is waited for in vain.
  const RailMask unanswered =
      link.repairs ? 0 : link.health.open & ~(vitals.answered | link.health.out);
  if (unanswered == 0) vitals.answered = vitals.incomplete_rounds = 0;
  // The first round may have begun up to two after the last word.
  const std::int64_t limit = rounds_in(patience_.peer_timeout) - 1;
  if (++vitals.silent_rounds >= limit) {
    fail_all(errors::peer_silent(timeout, vitals.fault));
  } else if (unanswered != 0 && ++vitals.incomplete_rounds > 2 * limit) {
    fail_all(errors::rail_silent(std::countr_zero(unanswered), 2 * timeout));
  } else if (vitals.silent_rounds % std::min(kRoundsPerSecond, timeout) == 0) {
    pulses_.ask(link);
  }
}

void Watch::warn(Link& link, Wait wait) const {
  Vitals& vitals = link.vitals;
  journal::note(link.name, "a wait has lasted {} s", patience_.stall_warning.count());
  // A rank that is late at every step is reported ever more rarely.
  if (!std::has_single_bit(++vitals.stalls)) return;
  unsigned alike = 0;
  for (const Connection& connection : link.connections) alike += wait_of(connection) == wait;
  const bool silent = vitals.silent();
  const auto [cause, remedy] = explain(wait, silent, link.knows_us);
  const Capabilities& capabilities = directory_.capabilities();
  log(Severity::warning,
      formatted("{} has waited {} s for {}{}, on {} connection{} of {}{}: {}. Remedy: {}",
                directory_.name(), patience_.stall_warning.count(), link.name,
                vitals.heard && !silent ? ", which is alive" : "", alike, alike == 1 ? "" : "s",
                joined(std::span(capabilities.nics).first(capabilities.rails), "+"),
                vitals.stalls > 1 ? formatted(" ({} such waits so far)", vitals.stalls) : "", cause,
                remedy));
}

}  // namespace weft::engine
