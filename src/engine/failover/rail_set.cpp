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
// A quiet rail becomes suspect this many rounds after another rail has first completed something.
// Its first kRoundsToProbe quiet rounds do not count.
constexpr unsigned kRoundsToSuspect = 2;
// A rail goes down after its stripes or eager packets have had faults in this many rounds. The
// limit is low because each round with a stripe's fault costs closing an endpoint.
constexpr unsigned kMostDataFaultRounds = 4;
// A rail that has never answered gets this many rail timeouts, since TCP may still be connecting.
constexpr unsigned kFirstContactFactor = 4;
// The hold-out time is how long a down rail stays unused before it is probed. It doubles whenever
// the rail goes down within kLongestHoldOut of last going down or coming up.
constexpr Duration kFirstHoldOut = 500ms;
constexpr Duration kLongestHoldOut = 30s;
// How often to probe rails that are down, and the rails of a peer that has long been silent.
constexpr Duration kSlowProbePeriod = 250ms;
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
  usable_ = unreachable_ ? 0 : best_of(kAnyRail);
}

void RailSet::on_probe_answered(unsigned rail) {
  on_success(rail);
  if (std::exchange(unreachable_, false)) choose_usable();
}

void RailSet::on_fault(unsigned rail, Fault fault) {
  collect_deliveries();
  history_[rail].fault = fault;
  heard_ &= ~rail_bit(rail);
  suspect_ |= rail_bit(rail);
  faulted_ |= rail_bit(rail);
  choose_usable();
}

void RailSet::on_retryable_fault(unsigned rail, Fault fault) {
  on_fault(rail, fault);
  retry_due_ = true;
}

RailVerdict RailSet::judge(const RailRound& round) {
  collect_deliveries();
  const RailMask heard = std::exchange(heard_, 0) & open_;
  RailMask busy = round.control_busy | refusing_;
  for (unsigned rail = 0; rail < count_; ++rail) {
    if (loads_[rail].transfers + loads_[rail].mail > 0) busy |= rail_bit(rail);
  }
  const bool had_fault = retry_due_;
  ever_heard_ |= heard;
  suspect_ &= open_ & ~heard;
  ++unheard_rounds_;
  if (heard != 0) {
    faulted_ = unheard_rounds_ = next_probe_round_ = 0;
    retry_due_ = unreachable_ = false;
  }

  RailVerdict verdict{.active = (busy | heard) != 0};
  // A single rail has no other to be compared with, so only a fault makes it worth a probe.
  const Quiet quiet = judge_quiet(count_ > 1 ? busy : 0, heard, round, verdict);
  judge_starved(round, verdict);
  verdict.probes = review_down(heard, round, verdict);
  choose_usable();
  verdict.reroute = had_fault || (busy & ~usable_) != 0;

  verdict.probes |= choose_probes(quiet, busy, heard, round);
  return verdict;
}

// Chooses the rails to probe. A quiet rail is probed itself, since it may only be slow. One other
// rail is probed to compare it with, and all are if that does not answer in a round.
RailMask RailSet::choose_probes(const Quiet& quiet, RailMask busy, RailMask heard,
                                const RailRound& round) {
  RailMask probes = quiet.to_probe;
  const bool compare = quiet.needs_comparison && (busy & heard) == 0;
  const RailMask others = usable_ & ~quiet.to_probe;
  const bool was_comparing = std::exchange(comparing_, compare);
  if (compare) probes |= others == 0 || was_comparing ? open_ : rail_bit(next_rail(others, 0));
  if (retry_due_ || unreachable_ || (busy != 0 && unheard_rounds_ >= kRoundsPerTimeout))
    probes = open_;
  if (probes == 0 || unheard_rounds_ < next_probe_round_) return 0;
  // The longer a peer has been silent, the less often it is probed.
  next_probe_round_ = unheard_rounds_ + std::min(unheard_rounds_ / kRoundsPerTimeout,
                                                 round.rounds_in(kSlowProbePeriod));
  return probes;
}

// Judges the rails that have work, or are suspect, and completed nothing in this round. A quiet
// rail goes down once another has answered twice, a rail timeout apart. One answer is not enough,
// because the rails of a peer that resumes after a pause do not all answer at the same moment.
RailSet::Quiet RailSet::judge_quiet(RailMask busy, RailMask heard, const RailRound& round,
                                    RailVerdict& verdict) {
  const RailMask quiet = (busy | suspect_) & open_ & ~(heard | down_);
  Quiet found;
  for (unsigned rail = 0; rail < count_; ++rail) {
    History& history = history_[rail];
    if (has_rail(heard, rail)) history.fault = {};
    if (state(rail) == RailState::closed) {
      verdict.changes.push_back(mark_down(rail, "the peer's NIC is out of service", round.now));
    }
    if (!has_rail(quiet, rail)) {
      history.quiet_rounds = history.outrun_rounds = history.comparisons = 0;
      continue;
    }
    if (++history.quiet_rounds >= kRoundsToProbe || history.fault) found.to_probe |= rail_bit(rail);
    if (history.quiet_rounds > kRoundsToProbe && heard != 0) ++history.comparisons;
    if (history.comparisons > 0 && ++history.outrun_rounds >= kRoundsToSuspect)
      suspect_ |= rail_bit(rail);

    const bool known = history.fault || has_rail(ever_heard_, rail);
    const unsigned limit = kRoundsPerTimeout * (known ? 1 : kFirstContactFactor);
    // A late second answer may itself mark the end of a pause, so more are needed then.
    const unsigned comparisons = history.outrun_rounds > limit + kRoundsToProbe ? 4 : 2;
    if (heard == 0 || history.outrun_rounds < limit || history.comparisons < comparisons) {
      found.needs_comparison |= history.quiet_rounds >= kRoundsToProbe &&
                                (history.comparisons == 0 || history.outrun_rounds + 1 >= limit);
      continue;
    }
    // If this is the last rail that is not down, the rail that outran it is a down one, which must
    // come back first.
    if ((open_ & ~down_) == rail_bit(rail))
      verdict.changes.push_back(mark_up(next_rail(heard, 0), round.now));
    verdict.changes.push_back(
        mark_down(rail, history.fault ? "it gives errors" : "it has fallen silent", round.now));
    found.to_probe &= ~rail_bit(rail);
  }
  return found;
}

// Marks down the rails that answer probes but deliver no data, provided that a healthy rail is
// left. A rail can fail in that way because probes are smaller than stripes, and go between other
// endpoints.
void RailSet::judge_starved(const RailRound& round, RailVerdict& verdict) {
  const RailMask delivered = std::exchange(delivered_, 0), refusing = std::exchange(refusing_, 0);
  // The rails that are up and not starved, and those of them that have had no data fault either.
  RailMask flowing = 0, faultless = 0;
  for (unsigned rail = 0; rail < count_; ++rail) {
    History& history = history_[rail];
    const Load& load = loads_[rail];
    history.data_fault_rounds += std::exchange(history.data_fault, false);
    history.starved_rounds += history.quiet_rounds <= kRoundsToProbe;
    if ((round.writes_held ? load.posted : load.transfers) == 0 && !has_rail(refusing, rail))
      history.starved_rounds = 0;
    if (has_rail(delivered | down_, rail)) history.starved_rounds = history.data_fault_rounds = 0;
    if (history.starved_rounds >= kRoundsPerTimeout || state(rail) != RailState::up) continue;
    flowing |= rail_bit(rail);
    if (history.data_fault_rounds == 0) faultless |= rail_bit(rail);
  }
  // With no good rail left, a rail that is down is the better hope.
  retry_down_rails_now_ |= flowing == 0;
  for (unsigned rail = 0; rail < count_; ++rail) {
    const History& history = history_[rail];
    const Duration limit = kStarved + std::chrono::seconds(loads_[rail].queued_bytes >> 20);
    const bool starved =
        history.starved_rounds > std::max(round.rounds_in(limit), 4 * kRoundsPerTimeout);
    if ((history.data_fault_rounds >= kMostDataFaultRounds && faultless != 0) ||
        (starved && flowing != 0)) {
      verdict.changes.push_back(mark_down(rail, "it carries probes, but no data", round.now));
    }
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

void RailSet::check_reachable(RailMask refusing) {
  // A refusal may only mean that TCP is still connecting, so it gets more time than a fault.
  const RailMask failing = faulted_ | down_ | (unheard_rounds_ >= kRoundsPerTimeout ? refusing : 0);
  if (unheard_rounds_ >= kRoundsToProbe && (open_ & ~failing) == 0) mark_unreachable();
}

void RailSet::mark_unreachable() {
  unreachable_ = true;
  choose_usable();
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
