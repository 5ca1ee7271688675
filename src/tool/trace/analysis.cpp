// Runs the steps of the analysis in the order that they need.
#include "tool/trace/analysis.h"

#include <set>

namespace weft::tool::trace {

Analysis analyse(Recording recording, std::size_t slowest) {
  const std::vector<JoinedCollective> joined = join_collectives(recording);
  const CommonClock clock = align_clocks(recording);
  Analysis analysis{.unlabelled = recording.unlabelled,
                    .breakdown = compute_breakdown(recording, clock, slowest),
                    .collectives = judge_collectives(joined, recording, clock)};
  analysis.late = total_late_starts(analysis.collectives);

  const std::vector<TransferRef> transfers = recording.transfers();
  const std::vector<Link> links = measure_links(recording, clock, transfers, 0);
  analysis.hardware = locate_slow_hardware(links);
  std::set<std::string_view> nodes;
  for (const Link& link : links) nodes.insert({link.from.node, link.to.node});
  analysis.measured_nodes = nodes.size();

  analysis.without_collective = transfers.size();
  for (const Collective& collective : analysis.collectives)
    analysis.without_collective -= collective.transfers;

  if (!analysis.collectives.empty()) {
    const Collective& shown = *slowest_collectives(analysis.collectives).front();
    analysis.timeline = timeline_of(joined[shown.joined], shown.time, recording, clock);
  } else if (!analysis.breakdown.slowest.empty()) {
    const SlowTransfer& shown = analysis.breakdown.slowest.front();
    analysis.timeline = timeline_around(
        clock.at(recording.connections.at(shown.connection), shown.time), recording, clock);
  }
  analysis.processes = std::move(recording.processes);
  analysis.failures = std::move(recording.failures);
  return analysis;
}

}  // namespace weft::tool::trace
