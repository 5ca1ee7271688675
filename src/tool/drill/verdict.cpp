// Turns a drill's readings into rates, pauses and a verdict.
#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <tuple>

#include "common/format.h"
#include "tool/drill/drill.h"

namespace weft::tool::drill {
namespace {

using namespace std::chrono_literals;
using Readings = std::span<const Reading>;

// Returns the readings that found the track's rail silenced by this drill.
Readings while_silenced(const Track& track, Time silence) {
  const Readings later = track.between(silence, Time::max());
  const auto first = std::ranges::find_if(later, &Reading::silenced);
  return {first, std::ranges::find_if_not(first, later.end(), &Reading::silenced)};
}

std::array<Readings, 3> phases_of(const Track& track, const Recording& recording) {
  return {track.between(recording.start, recording.silence),
          track.between(recording.silence, recording.silence + recording.duration),
          track.between(recording.back, recording.end)};
}

// Adds the track's rate in each phase to `sums`. `bytes_of` gives a reading's count.
void add_rates(Phases<double>& sums, const std::array<Readings, 3>& phases, const auto& bytes_of) {
  for (std::size_t phase = 0; phase < phases.size(); ++phase) {
    if (phases[phase].size() < 2) continue;
    const Reading &first = phases[phase].front(), &last = phases[phase].back();
    sums[phase] = sums[phase].value_or(0) + static_cast<double>(bytes_of(last) - bytes_of(first)) /
                                                Seconds(last.time - first.time).count();
  }
}

// Returns the longest run of readings with one count of messages. The pause began before the run's
// first reading and after the one before that, and it ended likewise.
std::optional<Pause> longest_pause(const Track& track, Readings readings) {
  if (readings.size() < 2) return {};
  Pause longest;
  for (std::size_t first = 0, last = 0; first < readings.size(); first = ++last) {
    while (last + 1 < readings.size() && readings[last + 1].messages == readings[first].messages)
      ++last;
    const Seconds length = readings[last].time - readings[first].time;
    if (length <= longest.at_least) continue;
    const Reading* earlier = std::max(&readings[first], &track.readings.front() + 1) - 1;
    const Reading* later = std::min(&readings[last] + 1, &track.readings.back());
    longest = {length, later->time - earlier->time};
  }
  return longest;
}

// Returns for how long no message had moved when the last of `readings` was taken.
Seconds final_pause(Readings readings) {
  const Reading& last = readings.back();
  return last.time - std::ranges::find(readings, last.messages, &Reading::messages)->time;
}

// Returns the verdict on one device, and its reason. `given_up` holds the readings from when the
// rail was given up until the silence ended.
std::pair<Verdict, std::string> verdict_on(const Track& track, const Recording& recording,
                                           Readings silent, Readings given_up,
                                           Seconds usual_pause) {
  const Reading& last = track.readings.back();
  if (std::ranges::any_of(track.readings, &Reading::failed))
    return {Verdict::did_not_carry_on, "a connection failed; see the job's log"};
  const bool moved = !given_up.empty() && given_up.back().messages > given_up.front().messages;
  // A job that computes between its transfers pauses of its own accord, so only a pause that is
  // much longer than those before the silence counts as a stall.
  const Seconds stall = std::max<Seconds>(recording.duration / 2, 2 * usual_pause);
  if (track.ended) {
    // A process that gives up closes its connections first, so its last readings show no wait.
    const Readings all = track.readings;
    const Readings until_last_wait(
        all.begin(), std::find_if(all.rbegin(), all.rend(), std::mem_fn(&Reading::waiting)).base());
    const bool was_stalled = !until_last_wait.empty() && final_pause(until_last_wait) >= stall;
    return {!silent.empty() && (!moved || was_stalled) ? Verdict::did_not_carry_on
                                                       : Verdict::could_not_tell,
            "the process ended, or closed its communicators; its log says whether it had finished"};
  }
  if (silent.empty()) return {Verdict::could_not_tell, "the process did not begin the drill"};
  if (last.time < recording.back || silent.back().time < recording.silence + recording.duration / 2)
    return {Verdict::could_not_tell, "the process stopped answering"};

  const bool stalled = final_pause(silent) >= stall;
  if (stalled && silent.back().waiting) {
    return {Verdict::did_not_carry_on,
            formatted("its transfers had waited for {:.1f} s when the silence ended",
                      final_pause(silent).count())};
  }
  const Seconds afterwards = final_pause(track.between(silent.back().time, Time::max()));
  if (last.waiting && afterwards >= std::max<Seconds>(stall, 1s)) {
    return {Verdict::did_not_carry_on,
            formatted("its transfers have waited for {:.1f} s since the silence; see `weft stats`",
                      afterwards.count())};
  }
  if (given_up.empty())
    return {Verdict::could_not_tell, "the rail was never given up, so it may have had no work"};
  if (stalled || !moved) return {Verdict::could_not_tell, "the job fell idle during the silence"};
  return {Verdict::carried_on, ""};
}

Outcome outcome_of(const Track& track, const Recording& recording) {
  Outcome outcome{track.pid, track.name, *track.rail, track.nics[*track.rail]};
  outcome.nic_shared = std::ranges::count(track.nics, outcome.nic) > 1;
  const std::array<Readings, 3> phases = phases_of(track, recording);
  for (std::size_t phase = 0; phase < phases.size(); ++phase)
    outcome.longest_pause[phase] = longest_pause(track, phases[phase]);

  const Readings silent = while_silenced(track, recording.silence);
  const auto is_given_up = [&](const Reading& reading) {
    return reading.down || reading.failovers > silent.front().failovers;
  };
  const Readings given_up(std::ranges::find_if(silent, is_given_up), silent.end());
  if (!given_up.empty()) outcome.given_up_after = given_up.front().time - recording.silence;
  if (const auto back = return_of_rail(track, recording.silence))
    outcome.back_after = *back - (recording.silence + recording.duration);
  std::tie(outcome.verdict, outcome.reason) = verdict_on(
      track, recording, silent, given_up, outcome.longest_pause[0].value_or(Pause{}).at_least);
  return outcome;
}

}  // namespace

std::optional<Time> return_of_rail(const Track& track, Time silence) {
  const Readings silent = while_silenced(track, silence);
  if (silent.empty()) return {};
  const Readings later = track.between(silent.back().time, Time::max());
  const auto carried = std::ranges::adjacent_find(later, [&](auto& earlier, auto& reading) {
    return !earlier.silenced && !reading.down &&
           reading.bytes[*track.rail] > earlier.bytes[*track.rail];
  });
  return carried == later.end() ? std::optional<Time>() : carried[1].time;
}

Report judge(const Recording& recording) {
  Report report{.verdict = Verdict::carried_on, .duration = recording.duration};
  // The rails are keyed by device first, so that the rails of one device stay together.
  std::map<std::tuple<std::string, unsigned, std::string>, RailTraffic> rails;
  for (const Track& track : recording.tracks) {
    const std::array<Readings, 3> phases = phases_of(track, recording);
    add_rates(report.total_bytes_per_second, phases, [](const Reading& reading) {
      return std::accumulate(reading.bytes.begin(), reading.bytes.end(), std::uint64_t{0});
    });
    if (!track.rail) continue;
    for (unsigned rail = 0; rail < track.nics.size(); ++rail) {
      const std::string& nic = track.nics[rail];
      RailTraffic& row =
          rails.try_emplace({track.name, rail, nic}, RailTraffic{rail, nic}).first->second;
      row.silenced |= rail == track.rail;
      add_rates(row.bytes_per_second, phases, [&](const Reading& one) { return one.bytes[rail]; });
    }
    const Outcome& outcome = report.outcomes.emplace_back(outcome_of(track, recording));
    // One device that did not carry on decides the verdict, and otherwise one that is in doubt.
    if (outcome.verdict != Verdict::carried_on && outcome.verdict != report.verdict &&
        report.verdict != Verdict::did_not_carry_on) {
      report.verdict = outcome.verdict;
      report.reason = formatted("{}: {}", track.title(), outcome.reason);
    }
  }
  for (const auto& [key, row] : rails) report.rails.push_back(row);
  return report;
}

}  // namespace weft::tool::drill
