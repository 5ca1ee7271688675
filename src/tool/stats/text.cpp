// Writes the output of `weft stats` for a person to read.
#include <algorithm>

#include "common/text.h"
#include "tool/output/numbers.h"
#include "tool/output/table.h"
#include "tool/stats/names.h"
#include "tool/stats/trouble.h"
#include "tool/stats/wording.h"

namespace weft::tool::stats {
namespace {

output::Cells totals_row(const std::string& title, const char* state, const Traffic& traffic,
                         const std::string& waited) {
  return {title,
          state,
          size_text(static_cast<double>(traffic.sent_bytes)),
          count_text(static_cast<double>(traffic.sent_messages)),
          size_text(static_cast<double>(traffic.received_bytes)),
          count_text(static_cast<double>(traffic.received_messages)),
          percentile_text(traffic, 50),
          percentile_text(traffic, 99),
          waited,
          std::to_string(traffic.retries),
          std::to_string(traffic.failovers)};
}

void add_totals_table(std::vector<Line>& lines, const ProcessReport& process, const Device& device,
                      const PeerNames& names) {
  std::vector<output::Cells> rows{{"", "state", "sent", "messages", "received", "messages",
                                   "median", "99%", "waited", "retries", "failovers"}};
  std::vector<Emphasis> emphases{Emphasis::none};
  if (std::ranges::any_of(device.rails, [&](const auto& rail) { return process.efa_of(rail); }))
    rows[0].insert(rows[0].end(), {"EFA: retransmits", "timeouts", "drops"});
  for (unsigned number = 0; number < device.rails.size(); ++number) {
    const RailTraffic& rail = device.rails[number];
    const RailState state = state_of(device, number);
    rows.push_back(totals_row(rail_title(device, number), name_of(state), rail.traffic, ""));
    emphases.push_back(emphasis_of(state));
    const EfaReading* efa = process.efa_of(rail);
    if (!efa) continue;
    for (const std::size_t counter : {kEfaRetransmits, kEfaTimeouts, kEfaDrops})
      rows.back().push_back(efa->values[counter] ? std::to_string(*efa->values[counter]) : "-");
  }
  for (const PeerTraffic& peer : device.peers) {
    rows.push_back(totals_row("peer " + names(peer.name), "", peer.traffic,
                              time_text(in_seconds(peer.traffic.receiver_wait_ns) * 1e6)));
  }
  emphases.resize(rows.size());
  for (std::size_t i = 0; const std::string& text : output::fitted_table(rows, 2))
    lines.push_back({"    " + text, emphases[i++]});
}

void describe_device(std::vector<Line>& lines, const ProcessReport& process, const Device& device,
                     const PeerNames& names) {
  const Device::Totals& totals = device.totals;
  if (totals.stuck != 0) {
    lines.push_back({formatted("  Device {}: a call has held a lock for seconds, in libfabric or a "
                               "driver, so its counts are unknown",
                               totals.name.text()),
                     Emphasis::failure});
  } else {
    lines.push_back({formatted("  Device {}: {} registered, in {}", totals.name.text(),
                               size_text(static_cast<double>(totals.registered_bytes)),
                               output::counted(totals.registered_buffers, "buffer"))});
    add_totals_table(lines, process, device, names);
  }
  if (!device.pending.empty()) lines.push_back({"  Pending:"});
  for (const Line& line : pending_lines(device, names, 0))
    lines.push_back({"    " + line.text, line.emphasis});
  if (totals.pending_omitted > 0)
    lines.push_back({formatted("    and {} more", totals.pending_omitted)});
}

// Returns "Process 4117 (python3) on node1, rank 5 of job 812", or as much of it as is known.
std::string process_title(const ProcessReport& process) {
  const std::int32_t rank = process.identity.process.rank;
  const std::string job = process.identity.job.text();
  std::string title =
      formatted("Process {} ({}) on {}", process.pid, process.command, process.host);
  if (rank >= 0) title += formatted(", rank {}", rank);
  if (!job.empty()) title += formatted("{} job {}", rank < 0 ? ", in" : " of", job);
  return title;
}

void describe_process(std::vector<Line>& lines, const ProcessReport& process) {
  lines.push_back({process_title(process)});
  const Identity& identity = process.identity;
  if (identity.process.id != ProcessId{}) {
    lines.push_back({formatted("  Known to peers as {}, id {}; Weft {}", identity.process.address(),
                               id_text(identity.process.id), identity.version.text())});
  }
  if (!process.snapshot) {
    lines.push_back({"  It " + process.problem, Emphasis::failure});
    return;
  }
  for (const Communicator& one : process.snapshot->communicators) {
    lines.push_back({formatted("  Communicator {}: rank {}{}, {} entered", id_text(one.id),
                               one.rank, one.ranks > 0 ? formatted(" of {}", one.ranks) : "",
                               output::counted(one.collectives, "collective"))});
  }
  const PeerNames names(*process.snapshot);
  for (const Device& device : process.snapshot->devices) {
    if (in_use(device)) describe_device(lines, process, device, names);
  }
}

}  // namespace

std::string to_text(const Report& report) {
  std::vector<Line> lines;
  if (report.processes.empty()) {
    lines.push_back({report.hosts.size() == 1
                         ? formatted("No process of this user on {} has Weft running.",
                                     printable(report.hosts.begin()->first))
                         : "No process on these hosts was seen to run Weft."});
  }
  for (const Trouble& trouble : find_troubles(report)) {
    const ProcessReport& process = *trouble.process;
    lines.push_back(
        {formatted("{}: {}", process_title(process), trouble.text), trouble.emphasis()});
  }
  for (const ProcessReport& process : report.processes) {
    if (!lines.empty()) lines.emplace_back();
    describe_process(lines, process);
  }
  return output::to_plain_text(lines);
}

}  // namespace weft::tool::stats
