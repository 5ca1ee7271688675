// Writes the output of `weft trace` for a person to read: the findings, and then the tables behind
// them.
#include <span>

#include "common/format.h"
#include "tool/output/table.h"
#include "tool/trace/quantities.h"
#include "tool/trace/sentences.h"
#include "tool/trace/trace.h"

namespace weft::tool::trace {
namespace {

using Processes = std::vector<Process>;

// Returns a titled section, or nothing if `lines` is empty. `left_out` is the number of entries
// that --top has cut.
std::string section(const char* title, const Lines& lines, std::size_t left_out = 0) {
  if (lines.empty()) return "";
  return formatted(
      "{}\n  {}\n{}\n", title, joined(lines, "\n  "),
      left_out > 0 ? formatted("  and {} more: see --top and --json\n", left_out) : "");
}

// Lists the slow collectives, each with its verdict, or the longest ones if none is slow.
std::string collective_section(const Analysis& analysis, std::size_t top) {
  std::vector<const Collective*> listed = slowest_collectives(analysis.collectives);
  if (listed.empty()) return "";
  const std::size_t all = listed.size();
  listed.resize(std::min(top, all));
  Lines lines;
  for (const Collective* collective : listed) {
    lines.push_back(heading(*collective));
    const Lines causes = verdict(*collective, analysis);
    for (std::size_t i = 0; i < std::min(top, causes.size()); ++i)
      lines.push_back("  " + causes[i]);
    if (causes.size() > top) lines.push_back(formatted("  and {} more", causes.size() - top));
  }
  return section(listed.front()->slow ? "Slow collectives" : "Longest collectives", lines,
                 all - listed.size());
}

Lines path_table(std::span<const Path> paths, const Processes& processes) {
  std::vector<Lines> rows{{"sender", "receiver", "transfers", "bytes", "time", "wire", "flush",
                           "back-pressure", "late receiver", "late sender", "other"}};
  for (const Path& path : paths) {
    Lines& row = rows.emplace_back(
        Lines{processes[path.sender].short_label(), processes[path.receiver].short_label(),
              std::to_string(path.transfers), size(path.bytes), duration(path.total())});
    for (const Nanos time : path.time) row.push_back(share(time, path.total()));
  }
  return paths.empty() ? Lines{} : output::fitted_table(rows, 2);
}

Lines rail_table(std::span<const Path> paths, const Processes& processes) {
  std::vector<Lines> rows{
      {"sender", "receiver", "rail", "parts", "bytes", "busy", "rate while busy", ""}};
  for (const Path& path : paths) {
    for (const RailUse& rail : path.rails) {
      rows.push_back({processes[path.sender].short_label(), processes[path.receiver].short_label(),
                      formatted("{} {}", rail.rail, rail.nic), std::to_string(rail.parts),
                      size(rail.bytes), share(rail.busy, path.total()),
                      rate(rail.bytes_per_second()), rail.slow ? "slow" : ""});
    }
  }
  return rows.size() == 1 ? Lines{} : output::fitted_table(rows, 3);
}

Lines transfer_table(const std::vector<SlowTransfer>& transfers, const Processes& processes) {
  std::vector<Lines> rows{{"sender", "receiver", "at (s)", "bytes", "time", "late receiver",
                           "last rail", "tag", "sequence", ""}};
  for (const SlowTransfer& one : transfers) {
    rows.push_back({processes[one.sender].short_label(), processes[one.receiver].short_label(),
                    seconds(one.time.start), size(one.bytes), duration(one.time.length()),
                    duration(one.late_receiver),
                    one.last_rail ? std::to_string(*one.last_rail) : "-",
                    std::to_string(one.label.tag), std::to_string(one.label.sequence),
                    one.finished ? "" : "unfinished"});
  }
  return transfers.empty() ? Lines{} : output::fitted_table(rows, 2);
}

}  // namespace

std::string to_text(const Analysis& analysis, std::size_t top) {
  const Breakdown& breakdown = analysis.breakdown;
  const Processes& processes = analysis.processes;
  Lines found = findings(analysis);
  const std::size_t all_found = found.size();
  found.resize(std::min(top, all_found));
  const auto paths = std::span(breakdown.paths).first(std::min(top, breakdown.paths.size()));
  std::string text = section("Findings", found, all_found - found.size()) +
                     collective_section(analysis, top) +
                     section("Where the time went", path_table(paths, processes),
                             breakdown.paths.size() - paths.size()) +
                     section("Rails", rail_table(paths, processes)) +
                     section("Slowest transfers", transfer_table(breakdown.slowest, processes)) +
                     section("Missing from these reports", caveats(analysis));
  text.pop_back();
  return text;
}

}  // namespace weft::tool::trace
