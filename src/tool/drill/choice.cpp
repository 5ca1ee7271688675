// Finds the rails that the user means, and refuses a drill that would be unsafe.
#include <algorithm>
#include <set>

#include "common/format.h"
#include "common/quantity.h"
#include "common/stats/drill.h"
#include "common/text.h"
#include "tool/bench/options.h"
#include "tool/drill/drill.h"

namespace weft::tool::drill {
namespace {

// Returns the rails of the device that `wanted` names. A standby rail is named only by its number,
// because its NIC's name stands for the device that owns the NIC.
std::vector<unsigned> rails_named(const stats::Device& device, std::string_view wanted) {
  const auto number = parse_count(wanted);
  std::vector<unsigned> rails;
  for (unsigned rail = 0; rail < device.rails.size(); ++rail) {
    // EFA adds "-rdm" to the name that the kernel gives the NIC.
    const std::string nic = device.rails[rail].name.text();
    const bool named = iequals(nic, wanted) || iequals(nic, formatted("{}-rdm", wanted));
    if (number == rail || (named && !has_rail(device.failover.standby, rail)))
      rails.push_back(rail);
  }
  return rails;
}

const stats::Snapshot& snapshot_of(const stats::Query& query) {
  const stats::Process& process = query.process();
  if (process.snapshot) return *process.snapshot;
  throw NoDrill{Verdict::refused,
                formatted("process {} ({}) {}", process.pid, process.command, process.problem)};
}

const stats::Device& device_of(std::span<const stats::Query> queries, const Track& track) {
  const auto pid_of = [](const stats::Query& query) { return query.process().pid; };
  return snapshot_of(*std::ranges::find(queries, track.pid, pid_of)).devices.at(track.index);
}

Track track_of(pid_t pid, std::size_t index, const stats::Device& device, std::string_view wanted) {
  Track track{.pid = pid, .index = index, .name = device.totals.name.text(), .nics{}, .rail{}};
  for (const stats::RailTraffic& rail : device.rails) track.nics.push_back(rail.name.text());
  const std::vector<unsigned> named = rails_named(device, wanted);
  if (named.size() > 1) {
    throw bench::UsageError(formatted("{} is both rail {} and rail {} of {}; give a rail's number",
                                      wanted, named[0], named[1], track.title()));
  }
  if (named.empty()) return track;
  track.rail = named.front();
  if (has_rail(device.failover.standby, *track.rail)) {
    throw NoDrill{Verdict::refused,
                  formatted("rail {} of {} is a standby, which carries nothing. Remedy: choose "
                            "rail 0, and the standby takes over",
                            *track.rail, track.title())};
  }
  return track;
}

bench::UsageError no_such_rail(const std::vector<Track>& tracks, std::string_view wanted) {
  std::set<std::string> devices;
  for (const Track& track : tracks) {
    std::vector<std::string> rails;
    rails.reserve(track.nics.size());
    for (const std::string& nic : track.nics)
      rails.push_back(formatted("{} {}", rails.size(), nic));
    devices.insert("  " + joined(rails, ", "));
  }
  return bench::UsageError(
      formatted("the job uses no rail \"{}\". Give the number or the name of one of these:\n{}",
                printable(wanted), joined(devices, "\n")));
}

}  // namespace

Recording choose(std::span<const stats::Query> queries, const Options& options) {
  Recording recording;
  const std::string_view wanted = trim(options.rail);
  for (const stats::Query& query : queries) {
    const std::vector<stats::Device>& devices = snapshot_of(query).devices;
    for (std::size_t index = 0; index < devices.size(); ++index) {
      if (devices[index].totals.stuck != 0) {
        throw NoDrill{Verdict::refused,
                      formatted("a call is stuck in process {}. Remedy: see `weft stats`",
                                query.process().pid)};
      }
      if (devices[index].failover.connections > 0)
        recording.tracks.push_back(track_of(query.process().pid, index, devices[index], wanted));
    }
  }
  if (recording.tracks.empty()) {
    throw NoDrill{Verdict::could_not_tell,
                  "the job has no connection through Weft, so nothing was silenced"};
  }
  if (std::ranges::none_of(recording.tracks, [](const Track& track) { return !!track.rail; }))
    throw no_such_rail(recording.tracks, wanted);

  std::chrono::milliseconds usual = kUsualSilence;
  for (const Track& track : recording.tracks) {
    if (!track.rail) continue;
    const stats::Failover& failover = device_of(queries, track).failover;
    usual = std::min(std::max(usual, shortest_drill(failover)), longest_drill(failover));
  }
  recording.duration = options.duration.value_or(usual);
  require_safe(queries, recording);
  return recording;
}

void require_safe(std::span<const stats::Query> queries, const Recording& recording) {
  for (const Track& track : recording.tracks) {
    if (!track.rail) continue;
    const std::string obstacle =
        obstacle_to_drill(device_of(queries, track), *track.rail, recording.duration);
    if (!obstacle.empty())
      throw NoDrill{Verdict::refused, formatted("{}: {}", track.title(), obstacle)};
  }
}

}  // namespace weft::tool::drill
