// Turns the states in a report into a list of troubles.
#include "tool/stats/trouble.h"

#include <algorithm>

#include "tool/output/numbers.h"
#include "tool/stats/names.h"
#include "tool/stats/wording.h"

namespace weft::tool::stats {
namespace {

void add_troubles(const ProcessReport& process, std::vector<Trouble>& troubles) {
  using Kind = Trouble::Kind;
  const auto add = [&](Kind kind, std::string text) {
    troubles.push_back({&process, kind, std::move(text)});
  };
  if (!process.snapshot) return add(Kind::no_answer, process.problem);
  // Of the stalled operations, one whose peer is silent says most, and then the longest.
  const auto weight = [](const Pending& one) { return std::pair(one.peer_silent, one.stalled_ms); };
  const Pending* worst = nullptr;
  for (const Device& device : process.snapshot->devices) {
    const std::string name = device.totals.name.text();
    if (device.totals.stuck != 0)
      add(Kind::stuck, "has a call stuck in libfabric or a driver, on " + name);
    if (const std::uint32_t failed = device.failover.failed_connections; failed > 0)
      add(Kind::failed,
          formatted("has {} on {}", output::counted(failed, "failed connection"), name));
    for (unsigned rail = 0; rail < device.rails.size(); ++rail) {
      const RailState state = state_of(device, rail);
      if (state == RailState::out)
        add(Kind::rail_out, formatted("has {} out of service", rail_title(device, rail)));
      if (state == RailState::slow)
        add(Kind::rail_slow, formatted("finds {} slow", rail_title(device, rail)));
    }
    for (const Pending& one : device.pending) {
      if (one.stalled_ms >= kStallMs && (!worst || weight(one) > weight(*worst))) worst = &one;
    }
  }
  for (const auto& [nic, reading] : process.nics) {
    if (!reading.answered)
      add(Kind::nic_stuck, formatted("uses {}, whose driver does not answer: see dmesg", nic));
  }
  if (!worst) return;
  const ProcessName& peer = worst->peer;
  const bool silent = worst->peer_silent != 0;
  add(silent ? Kind::silent_peer : Kind::stall,
      formatted("is stalled for {} s in a {} with {}{}", worst->stalled_ms / 1000,
                name_of(worst->work), peer.rank < 0 ? peer.text() : peer.title(),
                silent ? ", which is silent" : ""));
}

}  // namespace

const char* Trouble::summary() const {
  return std::array{"no answer", "stuck",     "failed",  "rail out",
                    "NIC stuck", "rail slow", "stalled", "stalled"}
      .at(static_cast<std::size_t>(kind));
}

Emphasis Trouble::emphasis() const {
  return kind < Kind::rail_slow ? Emphasis::failure : Emphasis::warning;
}

std::vector<Trouble> find_troubles(const Report& report) {
  std::vector<Trouble> troubles;
  for (const ProcessReport& process : report.processes) add_troubles(process, troubles);
  std::ranges::stable_sort(troubles, {}, &Trouble::kind);
  return troubles;
}

}  // namespace weft::tool::stats
