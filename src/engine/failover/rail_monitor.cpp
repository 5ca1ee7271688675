// The rail monitor's timers and log lines.
#include "engine/failover/rail_monitor.h"

#include <vector>

#include "common/format.h"
#include "common/journal.h"
#include "common/log.h"

namespace weft::engine {
namespace {

using namespace std::chrono_literals;

// Each rail gets at most one warning in this time. Otherwise a failed NIC of our own would cause a
// warning for every peer.
constexpr Duration kWarningPeriod = 10s;

std::string names_of(RailMask rails, const Capabilities& capabilities) {
  std::vector<std::string_view> names;
  for (unsigned rail = 0; rail < capabilities.rails; ++rail) {
    if (has_rail(rails, rail)) names.push_back(capabilities.nics[rail]);
  }
  return joined(names, "+");
}

}  // namespace

bool RailMonitor::start_round(Time now) {
  if (!peers_.capabilities().can_retransmit || now < next_round_) return false;
  now_ = now;
  next_round_ = now + round_length_;
  return true;
}

RailRound RailMonitor::round_for(const Peer& peer) const {
  return {.now = now_,
          .length = round_length_,
          .control_busy = peer.control.busy_rails(peer.rails.usable()),
          .writes_held = !peer.address_acked || peer.recovering_senders > 0};
}

RailVerdict RailMonitor::check(Peer& peer) {
  RailVerdict verdict = peer.rails.judge(round_for(peer));
  for (const RailChange& change : verdict.changes)
    change.cause ? report_down(peer, change) : report_up(peer, change.rail);
  const RailMask changed = peer.rails.take_changes_of_speed();
  for (unsigned rail = 0; changed >> rail != 0; ++rail) {
    if (has_rail(changed, rail)) report_speed(peer, rail);
  }
  return verdict;
}

// The warning comes from report_down(), for the first peer that had been using the rail.
void RailMonitor::report_out_of_service(RailMask rails, Fault fault) const {
  journal::note({}, "took rails {:#x} out of service, with error {}", rails,
                static_cast<unsigned>(fault.code));
  log(Severity::startup,
      formatted("{} took {} out of service, because it failed or stalled (error {})", peers_.name(),
                names_of(rails, peers_.capabilities()), fault.code));
}

void RailMonitor::report_down(Peer& peer, const RailChange& change) {
  const unsigned rail = change.rail;
  const Fault fault = change.fault;
  peer.count(&stats::Traffic::failovers, rail);
  journal::note(peer.name, "took rail {} out, with provider code {}", rail, fault.provider_code);
  const bool warn = now_ >= next_warning_[rail] && !change.unopened_standby;
  if (warn) next_warning_[rail] = now_ + kWarningPeriod;
  const Capabilities& capabilities = peers_.capabilities();
  const std::string outcome =
      change.usable != 0
          ? formatted(
                "Transfers go on over {}, and it is held out for {} ms. Remedy: none for this "
                "job; check that NIC at both ends, in dmesg",
                names_of(change.usable, capabilities), change.hold_out / 1ms)
          : "No rail is left, so transfers wait up to WEFT_PEER_TIMEOUT for one. Remedy: check the "
            "NICs at both ends, in dmesg";
  const char* cause =
      has_rail(peer.barriers.out_of_service, rail) ? "our own NIC is out of service" : change.cause;
  log(warn ? Severity::warning : Severity::startup,
      formatted(
          "{} lost rail {} ({}) to {}: {}{}. {}", peers_.name(), rail, capabilities.nics[rail],
          peer.name, cause,
          fault ? formatted(" (error {}, provider code {})", fault.code, fault.provider_code) : "",
          outcome));
}

void RailMonitor::report_speed(const Peer& peer, unsigned rail) {
  const bool slow = has_rail(peer.rails.slow(), rail);
  journal::note(peer.name, slow ? "found rail {} slow" : "found rail {} no longer slow", rail);
  const std::string subject = formatted("{} finds rail {} ({}) to {}", peers_.name(), rail,
                                        peers_.capabilities().nics[rail], peer.name);
  if (!slow) return log(Severity::startup, subject + " no longer slow");
  const bool warn = now_ >= next_slow_warning_[rail];
  if (warn) next_slow_warning_[rail] = now_ + 10min;
  log(warn ? Severity::warning : Severity::startup,
      formatted("{} slow: it now gets {}% of the data that the fastest rail gets. Remedy: run "
                "`weft why` to learn which end is slow, and check that NIC",
                subject, 100 * peer.rails.weight(rail) / RailSet::kFullWeight));
}

void RailMonitor::report_up(const Peer& peer, unsigned rail) const {
  journal::note(peer.name, "took rail {} back", rail);
  log(Severity::startup, formatted("{} took back rail {} ({}) to {}", peers_.name(), rail,
                                   peers_.capabilities().nics[rail], peer.name));
}

}  // namespace weft::engine
