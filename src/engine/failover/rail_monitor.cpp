#include "engine/failover/rail_monitor.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/format.h"
#include "common/journal.h"
#include "common/log.h"
#include "engine/connection/connection.h"
#include "engine/failover/rail_weights.h"

namespace weft::engine {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kRoundsToProbe = 2;
constexpr unsigned kRoundsToDoubt = 2;
constexpr unsigned kMostDroppingRounds = 4;  // Each costs a fence.
constexpr unsigned kFirstContactFactor = 4;  // TCP has yet to connect.
constexpr Duration kFirstHoldOut = 500ms;
constexpr Duration kLongestHoldOut = 30s;
constexpr Duration kTrialPeriod = 250ms;
constexpr Duration kHopeless = 2s;
constexpr Duration kStarved = 2s;  // And a second for each MiB queued.
constexpr Duration kRevivalPeriod = 1s;
constexpr Duration kWarningPeriod = 10s;  // Or a NIC of ours would be named once for each peer.

RailMask busy_rails(const Link& link) {
  RailMask busy = link.unposted.empty() ? 0 : link.health.usable;
  for (const Packet& packet : link.in_flight) busy |= rail_bit(packet.rail);
  for (unsigned rail = 0; rail < link.rails; ++rail) {
    if (link.routes[rail].transfers > 0) busy |= rail_bit(rail);
  }
  return busy;
}

std::string names_of(RailMask rails, const Capabilities& capabilities) {
  std::vector<std::string_view> names;
  for (unsigned rail = 0; rail < capabilities.rails; ++rail) {
    if (has_rail(rails, rail)) names.push_back(capabilities.nics[rail]);
  }
  return names.empty() ? "none" : joined(names, "+");
}

}  // namespace

bool RailWatch::tick(Time now, std::uint32_t sweeps) {
  if (!directory_.capabilities().recovers || now < next_round_) return false;
  now_ = now;
  next_round_ = now + round_;
  if (now >= next_revival_) {
    next_revival_ = now + kRevivalPeriod;
    directory_.revive();
  }
  for (Link& link : directory_.busy()) {
    weigh_rails(link, sweeps);
    directory_.remove_stale_addresses(link);
    if (!look_at(link)) directory_.busy().remove(link);
  }
  return true;
}

bool RailWatch::look_at(Link& link) {
  Health& health = link.health;
  const RailMask heard = std::exchange(health.heard, 0) & health.open;
  const RailMask busy = busy_rails(link);
  const bool set_back = static_cast<bool>(health.setback);
  health.ever_heard |= heard;
  health.doubted &= health.open & ~heard;
  ++health.unheard_rounds;
  if (heard != 0) {
    health.faulted = health.unheard_rounds = health.hopeless_rounds = 0;
    if (link.broken_stripes == 0) health.setback = {};
  }

  // With one rail there is nothing to compare, so only a fault is worth a probe.
  const RailMask in_question = judge_quiet(link, link.rails > 1 ? busy : 0, heard);
  judge_starved(link);
  RailMask probes = review_out(link, heard);
  health.choose();
  if (set_back || (busy & ~health.usable) != 0) actions_.rescue(link);
  if (link.connections.empty() && link.packets == 0 && link.notices.empty()) return false;

  const bool long_silent = health.unheard_rounds > rounds_in(2 * kHopeless);
  if ((in_question != 0 || health.setback) &&
      (!long_silent || health.unheard_rounds % rounds_in(kTrialPeriod) == 0)) {
    probes |= health.open & ~(busy & heard);
  }
  if (probes != 0) pulses_.tell(link, probes);
  check_hope(link);
  return (busy | heard | health.doubted | health.out) != 0 || health.setback ||
         !link.resting.empty();
}

// Returns the rails that have had work and completed none for a whole round.
RailMask RailWatch::judge_quiet(Link& link, RailMask busy, RailMask heard) {
  Health& health = link.health;
  const RailMask quiet = (busy | health.doubted) & health.open & ~(heard | health.out);
  RailMask in_question = 0;
  for (unsigned rail = 0; rail < link.rails; ++rail) {
    RailRecord& record = link.routes[rail].record;
    if (has_rail(heard, rail)) record.fault = {};
    if (!has_rail(health.open | health.out, rail)) {
      take_out(link, rail, "an endpoint on it could not be opened, here or at the peer");
    }
    if (!has_rail(quiet, rail)) {
      record.quiet_rounds = record.outrun_rounds = 0;
      continue;
    }
    if (++record.quiet_rounds >= kRoundsToProbe || record.fault) in_question |= rail_bit(rail);
    if (record.quiet_rounds <= kRoundsToProbe || heard == 0) continue;
    if (++record.outrun_rounds >= kRoundsToDoubt) health.doubted |= rail_bit(rail);
    const bool known = record.fault || has_rail(health.ever_heard, rail);
    if (record.outrun_rounds >= kRoundsPerTimeout * (known ? 1 : kFirstContactFactor)) {
      // The rail that answers may be one that is held out.
      if ((health.open & ~health.out) == rail_bit(rail)) take_back(link, next_rail(heard, 0));
      take_out(link, rail, record.fault ? "it gives errors" : "it has fallen silent");
    }
  }
  return in_question;
}

// A rail can pass probes and no data: they are smaller, and go between other endpoints.
void RailWatch::judge_starved(Link& link) {
  Health& health = link.health;
  const RailMask delivered = std::exchange(health.delivered, 0);
  RailMask fed = 0;
  for (unsigned rail = 0; rail < link.rails; ++rail) {
    RailRecord& record = link.routes[rail].record;
    record.dropping_rounds += std::exchange(record.dropped_stripe, false);
    record.starved_rounds +=
        link.routes[rail].transfers > 0 && link.knows_us && record.quiet_rounds <= kRoundsToProbe;
    if (has_rail(delivered | health.out, rail)) record.starved_rounds = record.dropping_rounds = 0;
    if (record.starved_rounds < kRoundsPerTimeout && record.dropping_rounds == 0)
      fed |= rail_bit(rail);
  }
  if ((fed & health.open & ~(health.out | health.doubted)) == 0) return;
  for (unsigned rail = 0; rail < link.rails; ++rail) {
    const Route& route = link.routes[rail];
    const Duration patience = kStarved + std::chrono::seconds(route.queued_bytes >> 20);
    if (route.record.dropping_rounds >= kMostDroppingRounds ||
        route.record.starved_rounds > std::max(rounds_in(patience), 4 * kRoundsPerTimeout))
      take_out(link, rail, "it carries probes, but no data");
  }
}

// Returns the rails to try again.
RailMask RailWatch::review_out(Link& link, RailMask heard) {
  Health& health = link.health;
  const bool desperate = std::exchange(health.needs_more, false) ||
                         (health.open & ~(health.out | health.doubted)) == 0;
  RailMask due = 0;
  for (unsigned rail = 0; rail < link.rails; ++rail) {
    if (!has_rail(health.out & health.open, rail)) continue;
    const RailRecord& record = link.routes[rail].record;
    if (!desperate && now_ < record.since + record.hold_out) continue;
    if (has_rail(heard, rail)) {
      take_back(link, rail);
    } else {
      due |= rail_bit(rail);
    }
  }
  if (due == 0 || now_ < health.next_trial) return 0;
  health.next_trial = now_ + kTrialPeriod;
  return due;
}

void RailWatch::check_hope(Link& link) {
  Health& health = link.health;
  // TCP providers answer "try again" for ever when the peer has gone.
  const RailMask refusing = link.vitals.answers_due & ~link.vitals.in_flight;
  const bool hopeless =
      health.open == 0 ||
      (health.setback && (health.open & ~(health.faulted | health.out | refusing)) == 0);
  if (!hopeless || ++health.hopeless_rounds < rounds_in(kHopeless)) return;
  health.hopeless_rounds = 0;
  actions_.give_up(link, health.setback);
}

void RailWatch::take_out(Link& link, unsigned rail, const char* cause) {
  Health& health = link.health;
  RailRecord& record = link.routes[rail].record;
  const bool flapping = record.hold_out > 0s && now_ < record.since + kLongestHoldOut;
  const Fault fault = record.fault;
  record = {.hold_out = flapping ? std::min(2 * record.hold_out, kLongestHoldOut) : kFirstHoldOut,
            .since = now_};
  health.out |= rail_bit(rail);
  health.doubted &= ~rail_bit(rail);
  health.choose();

  link.count(&stats::Traffic::failovers, rail);
  journal::note(link.name, "took rail {} out, with provider code {}", rail, fault.provider_code);
  const bool news = now_ >= next_warning_[rail] && !has_rail(health.standby & ~health.open, rail);
  if (news) next_warning_[rail] = now_ + kWarningPeriod;
  const Capabilities& capabilities = directory_.capabilities();
  log(news ? Severity::warning : Severity::startup,
      formatted(
          "{} lost rail {} ({}) to {}: {}{}. Transfers go on over {}, and it is held out for "
          "{} ms. Remedy: none for this job; check that NIC at both ends, in dmesg",
          directory_.name(), rail, capabilities.nics[rail], link.name, cause,
          fault ? formatted(" (error {}, provider code {})", fault.code, fault.provider_code) : "",
          names_of(health.usable, capabilities), record.hold_out / 1ms));
}

void RailWatch::take_back(Link& link, unsigned rail) {
  Route& route = link.routes[rail];
  route.record.since = now_;
  route.pace.weight = Pace::kFullWeight;
  link.health.out &= ~rail_bit(rail);
  journal::note(link.name, "took rail {} back", rail);
  log(Severity::startup, formatted("{} took back rail {} ({}) to {}", directory_.name(), rail,
                                   directory_.capabilities().nics[rail], link.name));
}

}  // namespace weft::engine
