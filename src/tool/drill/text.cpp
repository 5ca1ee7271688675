// Writes the result of `weft drill` for a person to read.
#include <algorithm>
#include <set>

#include "common/format.h"
#include "tool/drill/drill.h"
#include "tool/output/numbers.h"
#include "tool/output/table.h"
#include "tool/output/terminal.h"

namespace weft::tool::drill {
namespace {

using output::Colour;

std::string time_text(Seconds time) {
  return output::scaled(time.count() * 1000, 1000, {"ms", "s"}, output::Rounding::three_digits);
}

std::string rate_text(double bytes) {
  return output::scaled(bytes, 1024, {"B/s", "KiB/s", "MiB/s", "GiB/s", "TiB/s"},
                        output::Rounding::three_digits);
}

std::string pause_text(const Pause& pause) {
  if (pause.at_least == Seconds{}) return "none seen";
  return formatted("{} to {}", time_text(pause.at_least), time_text(pause.at_most));
}

template <class T>
output::Cells row_of(std::string title, const Phases<T>& values, const auto& text_of) {
  output::Cells cells{std::move(title)};
  for (const std::optional<T>& value : values) cells.push_back(value ? text_of(*value) : "-");
  return cells;
}

std::string table_of(const Report& report) {
  std::vector<output::Cells> rows{{"Sent and received", "before", "during", "after"}};
  for (const RailTraffic& rail : report.rails) {
    rows.push_back(
        row_of(formatted("rail {} {}{}", rail.rail, rail.nic, rail.silenced ? " (silenced)" : ""),
               rail.bytes_per_second, rate_text));
  }
  rows.push_back(row_of("the job on this host", report.total_bytes_per_second, rate_text));
  Phases<Pause> longest;
  for (const Outcome& outcome : report.outcomes) {
    for (std::size_t phase = 0; phase < longest.size(); ++phase) {
      const std::optional<Pause>& pause = outcome.longest_pause[phase];
      if (pause && (!longest[phase] || pause->at_least > longest[phase]->at_least))
        longest[phase] = pause;
    }
  }
  rows.push_back(row_of("longest pause", longest, pause_text));
  return joined(output::fitted_table(rows, 1), "\n") + '\n';
}

std::string story_of(const Outcome& outcome) {
  return formatted(
      "Process {}: rail {} ({}) {}, and {}.\n", outcome.pid, outcome.rail, outcome.nic,
      outcome.given_up_after ? "was given up after " + time_text(*outcome.given_up_after)
                             : "was not given up",
      outcome.back_after
          ? formatted("carried data again {} after the silence", time_text(*outcome.back_after))
          : output::coloured("was not seen to carry data again", Colour::yellow));
}

std::string heading_of(Verdict verdict) {
  switch (verdict) {
    case Verdict::carried_on:
      return output::coloured("The job carried on", Colour::green);
    case Verdict::did_not_carry_on:
      return output::coloured("The job did not carry on", Colour::red);
    case Verdict::could_not_tell:
      return output::coloured("Could not tell", Colour::yellow);
    case Verdict::refused:
      break;
  }
  return output::coloured("No drill", Colour::yellow);
}

}  // namespace

std::string announcement(const Recording& recording) {
  std::set<std::string> nics;
  std::set<pid_t> pids;
  for (const Track& track : recording.tracks) {
    if (!track.rail) continue;
    nics.insert(formatted("rail {} ({})", *track.rail, track.nics[*track.rail]));
    pids.insert(track.pid);
  }
  return formatted("Silencing {} for {} s, in {}. The silence ends by itself.\n\n",
                   joined(nics, ", "), Seconds(recording.duration).count(),
                   pids.size() == 1 ? formatted("process {}", *pids.begin())
                                    : formatted("{} processes", pids.size()));
}

std::string to_text(const Report& report) {
  std::string text;
  if (!report.outcomes.empty()) text = table_of(report) + '\n';
  for (const Outcome& outcome : report.outcomes) text += story_of(outcome);
  const auto shared = std::ranges::find(report.outcomes, true, &Outcome::nic_shared);
  if (shared != report.outcomes.end()) {
    text += formatted(
        "Other rails are on {} too, so this drill does not show what losing that NIC would do.\n",
        shared->nic);
  }
  return formatted("{}{}{}{}.\n", text, heading_of(report.verdict),
                   report.reason.empty() ? "" : ": ", report.reason);
}

}  // namespace weft::tool::drill
