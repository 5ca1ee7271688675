// What `weft tune` says of runs and gains.
#include <algorithm>

#include "common/format.h"
#include "common/quantity.h"
#include "tool/tune/study.h"

namespace weft::cli::tune {
namespace {

std::string counted(std::size_t count, std::string_view noun) {
  return formatted("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string subject(std::optional<Collective> collective, int ranks, int nodes) {
  const std::string_view name = collective ? tuner::name_of(*collective) : "another collective";
  return formatted("{}, {} on {}", name, counted(ranks, "rank"), counted(nodes, "node"));
}

std::string describe_size(const Comparison& size) {
  const std::string start =
      formatted("{:>12} {:>12.2f}", format_size(size.bytes), size.default_microseconds);
  if (size.contenders.empty()) return start + '\n';
  const auto winner = std::ranges::find_if(size.contenders, &Contender::wins);
  const Contender& shown = winner != size.contenders.end() ? *winner : size.contenders.front();
  const char* verdict = shown.wins                  ? "kept"
                        : shown.gain <= 0           ? "no faster"
                        : shown.gain <= shown.noise ? "within the noise"
                                                    : "below --min-gain";
  return formatted("{}  {:<21} {:>12.2f} {:>6.1f}% {:>6.1f}%  {}\n", start,
                   tuner::name_of(shown.choice), shown.microseconds, 100 * shown.gain,
                   100 * shown.noise, verdict);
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
      text += formatted("{:>12} {:>12}  {:<21} {:>12} {:>7} {:>7}\n", "size", "NCCL (us)", "best",
                        "time (us)", "gain", "noise");
    }
    for (const Comparison& size : study.sizes) text += describe_size(size);
    text += '\n';
  }
  return text;
}

}  // namespace weft::cli::tune
