// The rules by which a peer's rails move between the states up, suspect and down. Silence counts
// against a rail only while another rail completes work, so a pause of either process costs no
// rail.
#include "engine/failover/rail_set.h"

#include <algorithm>
#include <utility>

namespace weft::engine {
namespace {

using namespace std::chrono_literals;

// Once a rail has had work and completed none for this many rounds, the other rails are probed to
// compare with it.
constexpr unsigned kRoundsToProbe = 2;
// A rail becomes suspect after this many rounds in which it completed nothing while another rail
// completed something. Its first kRoundsToProbe quiet rounds do not count.
constexpr unsigned kRoundsToSuspect = 2;
// A rail goes down after stripe faults in this many rounds. The limit is low because each such
// round costs a fence.
constexpr unsigned kMostStripeFaultRounds = 4;
// A rail that has never answered gets this many rail timeouts, since TCP may still be connecting.
constexpr unsigned kFirstContactFactor = 4;
// The hold-out time is how long a down rail stays unused before it is probed. It doubles whenever
// the rail goes down within kLongestHoldOut of last going down or coming up.
constexpr Duration kFirstHoldOut = 500ms;
constexpr Duration kLongestHoldOut = 30s;
// How often to probe rails that are down, and the rails of a peer that has long been silent.
constexpr Duration kSlowProbePeriod = 250ms;
// How long every rail must be failing before the peer's transfers are given up.
constexpr Duration kAllRailsFailing = 2s;
// How long a rail may answer probes and deliver no data, plus one second for each MiB queued on it.
constexpr Duration kStarved = 2s;

}  // namespace

RailState RailSet::state(unsigned rail) const {
  if (has_rail(down_, rail)) return RailState::down;
  if (!has_rail(open_, rail)) return RailState::closed;
  return has_rail(suspect_, rail) ? RailState::suspect : RailState::up;
}

bool RailSet::any_in_use() const {
  for (unsigned rail = 0; rail < kMaxRails; ++rail) {
    if (in_use(rail)) return true;
  }
  return false;
}

void RailSet::choose_usable() {
  // If every open rail is down, they are all tried again, because there is nothing better.
  if ((open_ & ~down_) == 0) down_ &= ~open_;
  usable_ = open_ & ~(down_ | suspect_ | standby_);
  // If that leaves no rail, best_of() falls back on the standbys, and then on the suspect rails.
  usable_ = best_of(kAnyRail);
}

void RailSet::on_fault(unsigned rail, Fault fault) {
  history_[rail].fault = fault;
  heard_ &= ~rail_bit(rail);
  suspect_ |= rail_bit(rail);
  faulted_ |= rail_bit(rail);
  choose_usable();
}

void RailSet::on_retryable_fault(unsigned rail, Fault fault) {
  on_fault(rail, fault);
  // The first fault is kept for the error message, because later ones may only be its effects.
  if (!retryable_fault_) retryable_fault_ = fault;
}

RailVerdict RailSet::judge(const RailRound& round) {
  const RailMask heard = std::exchange(heard_, 0) & open_;
  RailMask busy = round.control_busy;
  for (unsigned rail = 0; rail < count_; ++rail) {
    if (loads_[rail].transfers > 0) busy |= rail_bit(rail);
  }
  const bool had_fault = static_cast<bool>(retryable_fault_);
  ever_heard_ |= heard;
  suspect_ &= open_ & ~heard;
  ++unheard_rounds_;
  if (heard != 0) {
    faulted_ = unheard_rounds_ = failing_rounds_ = 0;
    if (!round.awaiting_report) retryable_fault_ = {};
  }

  RailVerdict verdict{.active = (busy | heard) != 0};
  // A single rail has no other to be compared with, so only a fault makes it worth a probe.
  const RailMask in_question = judge_quiet(count_ > 1 ? busy : 0, heard, round, verdict);
  judge_starved(round, verdict);
  verdict.probes = review_down(heard, round, verdict);
  choose_usable();
  verdict.reroute = had_fault || (busy & ~usable_) != 0;

  // While a rail is in question or a fault awaits recovery, probe each rail that is not completing
  // work, to learn which rails reach the peer. A peer that has long been silent is probed less
  // often.
  const bool long_silent = unheard_rounds_ > round.rounds_in(2 * kAllRailsFailing);
  if ((in_question != 0 || retryable_fault_) &&
      (!long_silent || unheard_rounds_ % round.rounds_in(kSlowProbePeriod) == 0)) {
    verdict.probes |= open_ & ~(busy & heard);
  }
  return verdict;
}

// Judges the rails that have work, or are suspect, and completed nothing in this round. Returns
// those that have been quiet for long enough, or have had a fault, to call for probes.
RailMask RailSet::judge_quiet(RailMask busy, RailMask heard, const RailRound& round,
                              RailVerdict& verdict) {
  const RailMask quiet = (busy | suspect_) & open_ & ~(heard | down_);
  RailMask in_question = 0;
  for (unsigned rail = 0; rail < count_; ++rail) {
    History& history = history_[rail];
    if (has_rail(heard, rail)) history.fault = {};
    if (state(rail) == RailState::closed) {
      verdict.changes.push_back(
          mark_down(rail, "an endpoint on it could not be opened, here or at the peer", round.now));
    }
    if (!has_rail(quiet, rail)) {
      history.quiet_rounds = history.outrun_rounds = 0;
      continue;
    }
    if (++history.quiet_rounds >= kRoundsToProbe || history.fault) in_question |= rail_bit(rail);
    if (history.quiet_rounds <= kRoundsToProbe || heard == 0) continue;
    if (++history.outrun_rounds >= kRoundsToSuspect) suspect_ |= rail_bit(rail);
    const bool known = history.fault || has_rail(ever_heard_, rail);
    if (history.outrun_rounds >= kRoundsPerTimeout * (known ? 1 : kFirstContactFactor)) {
      // If this is the last rail that is not down, the rail that outran it is a down one, which
      // must come back first.
      if ((open_ & ~down_) == rail_bit(rail))
        verdict.changes.push_back(mark_up(next_rail(heard, 0), round.now));
      verdict.changes.push_back(
          mark_down(rail, history.fault ? "it gives errors" : "it has fallen silent", round.now));
    }
  }
  return in_question;
}

// Marks down the rails that answer probes but deliver no data, provided that a healthy rail is
// left. A rail can fail in that way because probes are smaller than stripes, and go between other
// endpoints.
void RailSet::judge_starved(const RailRound& round, RailVerdict& verdict) {
  const RailMask delivered = std::exchange(delivered_, 0);
  RailMask healthy = 0;
  for (unsigned rail = 0; rail < count_; ++rail) {
    History& history = history_[rail];
    history.stripe_fault_rounds += std::exchange(history.stripe_fault, false);
    history.starved_rounds +=
        loads_[rail].transfers > 0 && round.address_acked && history.quiet_rounds <= kRoundsToProbe;
    if (has_rail(delivered | down_, rail)) history.starved_rounds = history.stripe_fault_rounds = 0;
    if (history.starved_rounds < kRoundsPerTimeout && history.stripe_fault_rounds == 0 &&
        state(rail) == RailState::up)
      healthy |= rail_bit(rail);
  }
  if (healthy == 0) return;
  for (unsigned rail = 0; rail < count_; ++rail) {
    const History& history = history_[rail];
    const Duration limit = kStarved + std::chrono::seconds(loads_[rail].queued_bytes >> 20);
    if (history.stripe_fault_rounds >= kMostStripeFaultRounds ||
        history.starved_rounds > std::max(round.rounds_in(limit), 4 * kRoundsPerTimeout))
      verdict.changes.push_back(mark_down(rail, "it carries probes, but no data", round.now));
  }
}

// Brings back each down rail whose hold-out time is over and that has completed something. Returns
// the other down rails whose time is over, if they are due for a probe.
RailMask RailSet::review_down(RailMask heard, const RailRound& round, RailVerdict& verdict) {
  const bool ignore_hold_out =
      std::exchange(retry_down_rails_now_, false) || (open_ & ~(down_ | suspect_)) == 0;
  RailMask due = 0;
  for (unsigned rail = 0; rail < count_; ++rail) {
    if (!has_rail(down_ & open_, rail)) continue;
    const History& history = history_[rail];
    if (!ignore_hold_out && round.now < history.changed_at + history.hold_out) continue;
    if (has_rail(heard, rail)) {
      verdict.changes.push_back(mark_up(rail, round.now));
    } else {
      due |= rail_bit(rail);
    }
  }
  if (due == 0 || round.now < next_probe_of_down_rails_) return 0;
  next_probe_of_down_rails_ = round.now + kSlowProbePeriod;
  return due;
}

std::optional<Fault> RailSet::all_rails_failing(RailMask refusing, const RailRound& round) {
  const bool failing =
      open_ == 0 || (retryable_fault_ && (open_ & ~(faulted_ | down_ | refusing)) == 0);
  if (!failing || ++failing_rounds_ < round.rounds_in(kAllRailsFailing)) return {};
  failing_rounds_ = 0;
  return retryable_fault_;
}

RailChange RailSet::mark_down(unsigned rail, const char* cause, Time now) {
  History& history = history_[rail];
  const bool flapping = history.hold_out > 0s && now < history.changed_at + kLongestHoldOut;
  const Fault fault = history.fault;
  history = {.hold_out = flapping ? std::min(2 * history.hold_out, kLongestHoldOut) : kFirstHoldOut,
             .changed_at = now};
  down_ |= rail_bit(rail);
  suspect_ &= ~rail_bit(rail);
  choose_usable();
  return {.rail = rail,
          .cause = cause,
          .fault = fault,
          .hold_out = history.hold_out,
          .usable = usable_,
          .unopened_standby = has_rail(standby_ & ~open_, rail)};
}

RailChange RailSet::mark_up(unsigned rail, Time now) {
  history_[rail].changed_at = now;
  loads_[rail].weight = kFullWeight;
  down_ &= ~rail_bit(rail);
  return {.rail = rail};
}

}  // namespace weft::engine
