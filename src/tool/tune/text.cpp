// Writes what `weft tune` prints about the runs that it read and the gains that it found.
#include <algorithm>

#include "common/format.h"
#include "common/quantity.h"
#include "tool/output/numbers.h"
#include "tool/output/table.h"
#include "tool/tune/study.h"

namespace weft::tool::tune {
namespace {

using output::counted;
using output::with_decimals;

// Returns a line of the table of gains, whose columns are the size, NCCL's time, the best forced
// choice, its time, its gain, the noise and the verdict.
std::string gain_line(const output::Cells& cells) {
  constexpr output::Column kColumns[] = {{.width = 12, .gap = 0},
                                         {12},
                                         {.width = 21, .gap = 2, .left_aligned = true},
                                         {12},
                                         {7},
                                         {7},
                                         {.gap = 2}};
  return output::table_line(kColumns, cells) + '\n';
}

std::string percentage(double share) { return with_decimals(100 * share, 1) + '%'; }

std::string subject(std::optional<Collective> collective, int ranks, int nodes) {
  const std::string_view name = collective ? tuner::name_of(*collective) : "another collective";
  return formatted("{}, {} on {}", name, counted(ranks, "rank"), counted(nodes, "node"));
}

std::string describe_size(const Comparison& size) {
  const std::string bytes = format_size(size.bytes);
  const std::string default_time = with_decimals(size.default_microseconds, 2);
  if (size.candidates.empty()) return gain_line({bytes, default_time});
  const auto winner = std::ranges::find_if(size.candidates, &Candidate::wins);
  const Candidate& shown = winner != size.candidates.end() ? *winner : size.candidates.front();
  const char* verdict = shown.wins                  ? "kept"
                        : shown.gain <= 0           ? "no faster"
                        : shown.gain <= shown.noise ? "within the noise"
                                                    : "below --min-gain";
  return gain_line({bytes, default_time, tuner::name_of(shown.choice),
                    with_decimals(shown.microseconds, 2), percentage(shown.gain),
                    percentage(shown.noise), verdict});
}

}  // namespace

std::string describe_runs(const std::vector<Run>& runs) {
  std::string text;
  for (const Run& run : runs) {
    text += run.place + ": ";
    if (!run.microseconds.empty()) {
      const auto &first = *run.microseconds.begin(), &last = *run.microseconds.rbegin();
      text += formatted("{}, {}, {} from {} ({:.2f} us) to {} ({:.2f} us); ",
                        subject(run.collective, run.ranks, run.nodes), run.conditions,
                        counted(run.microseconds.size(), "size"), format_size(first.first),
                        first.second, format_size(last.first), last.second);
    }
    text += !run.left_out.empty() ? "left out: " + run.left_out
            : run.forced          ? tuner::name_of(*run.forced)
                                  : "NCCL's own choice";
    text += '\n';
  }
  return text;
}

std::string describe_left_out(const std::vector<Run>& runs) {
  std::map<std::string, std::vector<std::string_view>> places_by_reason;
  for (const Run& run : runs) {
    if (run.left_out.empty()) continue;
    const std::string what = run.forced ? formatted("{} with {}: ", tuner::name_of(*run.collective),
                                                    tuner::name_of(*run.forced))
                                        : "";
    places_by_reason[what + run.left_out].push_back(run.place);
  }
  std::string text;
  for (const auto& [reason, places] : places_by_reason) {
    text +=
        formatted("Left out {}{}: {}\n", places[0],
                  places.size() > 1 ? formatted(" and {} more", places.size() - 1) : "", reason);
  }
  return text.empty() ? text : text + '\n';
}

std::string describe_gains(const std::vector<Study>& studies) {
  std::string text;
  for (const Study& study : studies) {
    text += subject(study.collective, study.ranks, study.nodes);
    text += study.conditions.empty() ? "\n" : formatted(", {}\n", study.conditions);
    for (const std::string& note : study.notes) text += formatted("  {}\n", note);
    if (!study.sizes.empty()) {
      text += gain_line({"size", "NCCL (us)", "best", "time (us)", "gain", "noise"});
    }
    for (const Comparison& size : study.sizes) text += describe_size(size);
    text += '\n';
  }
  return text;
}

}  // namespace weft::tool::tune
