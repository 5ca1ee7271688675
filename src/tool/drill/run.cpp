// Runs a drill: reads the job's counters before, during and after the silence that it asks for.
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "common/format.h"
#include "common/stats/drill.h"
#include "tool/drill/drill.h"
#include "tool/output/terminal.h"

namespace weft::tool::drill {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// How long to wait for a rail to carry data again. A rail that keeps failing, as it does under
// repeated drills, is held out for up to 30 s.
constexpr Duration kLongestReturn = 40s;

Reading reading_of(const stats::Device& device, std::optional<unsigned> chosen, Time time) {
  Reading reading{.time = time,
                  .waiting = !device.pending.empty(),
                  .failed = device.failover.failed_connections > 0};
  for (const stats::PeerTraffic& peer : device.peers)
    reading.messages += peer.traffic.sent_messages + peer.traffic.received_messages;
  for (unsigned rail = 0; rail < device.rails.size(); ++rail) {
    const stats::Traffic& traffic = device.rails[rail].traffic;
    reading.bytes.at(rail) = traffic.sent_bytes + traffic.received_bytes;
    if (rail != chosen) continue;
    reading.failovers = traffic.failovers;
    reading.silenced = has_rail(device.failover.silenced, rail);
    reading.down = has_rail(device.failover.down, rail);
  }
  return reading;
}

// Returns how long to leave a process alone after this snapshot. Taking a snapshot holds each
// worker's lock for a time that grows with its peers and operations, so a large job is read less
// often.
Duration rest_after(const stats::Snapshot& snapshot) {
  std::size_t rows = 0;
  for (const stats::Device& device : snapshot.devices)
    rows += device.peers.size() + device.pending.size();
  return 5ms + std::min<Duration>(rows * 10us, 200ms);
}

// Reads each process at its own pace, so that one that is slow to answer does not blur the others'
// readings.
class Watch {
 public:
  Watch(std::span<stats::Query> queries, std::vector<Track>& tracks)
      : queries_(queries), tracks_(tracks), next_check_(queries.size()) {
    for (const stats::Query& query : queries_) record(query.process());
  }

  // Takes readings until `end`, or until `done` holds for every track that has a rail to silence.
  void until(const char* activity, Time end, const auto& done) {
    const auto settled = [&](const Track& track) {
      return !track.rail || track.ended || track.readings.back().failed || done(track);
    };
    output::show_progress(activity);
    while (Clock::now() < end && !std::ranges::all_of(tracks_, settled)) {
      for (std::size_t i = 0; i < queries_.size(); ++i) visit(queries_[i], next_check_[i]);
      std::this_thread::sleep_for(2ms);
    }
  }
  void until(const char* activity, Time end) {
    until(activity, end, [](const Track&) { return false; });
  }

 private:
  void visit(stats::Query& query, Time& next_check) {
    const stats::Process& process = query.process();
    const Time now = Clock::now();
    if (query.answered()) {
      if (process.snapshot && now < process.time + rest_after(*process.snapshot)) return;
      query.ask_again();
      next_check = now + 200ms;
    }
    if (query.poll()) return record(process);
    if (now < next_check) return;
    next_check = now + 200ms;
    if (query.running()) return;
    for (Track& track : tracks_) track.ended |= track.pid == process.pid;
  }

  void record(const stats::Process& process) {
    if (!process.snapshot) return;
    for (Track& track : tracks_) {
      if (track.pid != process.pid) continue;
      const stats::Device& device = process.snapshot->devices.at(track.index);
      if (device.totals.stuck == 0)
        track.readings.push_back(reading_of(device, track.rail, process.time));
    }
  }

  std::span<stats::Query> queries_;
  std::vector<Track>& tracks_;
  // For each query that is unanswered, when to check that its process is still running.
  std::vector<Time> next_check_;
};

std::vector<stats::Query> find_job(std::span<const pid_t> pids) {
  std::vector<stats::Query> queries = stats::find_processes(pids);
  // Root can reach every user's processes, but drills them only if it names them.
  if (pids.empty())
    std::erase_if(queries, [](const stats::Query& query) { return query.owner() != geteuid(); });
  for (const pid_t pid : pids) {
    if (std::ranges::none_of(queries, [&](auto& query) { return query.process().pid == pid; }))
      throw NoDrill{Verdict::refused, stats::not_found(pid)};
  }
  if (queries.empty())
    throw NoDrill{Verdict::refused, "no process of this user on this host has Weft running"};
  stats::await_answers(queries);
  return queries;
}

// Leaves out the rails that have carried nothing so far, because silencing them would show nothing.
void drop_idle_rails(Recording& recording) {
  bool any_left = false;
  for (Track& track : recording.tracks) {
    if (!track.rail) continue;
    if (track.ended) {
      throw NoDrill{Verdict::could_not_tell,
                    formatted("process {} ended before anything was silenced", track.pid)};
    }
    if (track.readings.back().bytes[*track.rail] == track.readings.front().bytes[*track.rail])
      track.rail.reset();
    any_left |= track.rail.has_value();
  }
  if (any_left) return;
  throw NoDrill{Verdict::could_not_tell,
                formatted("that rail carried no data in {:.1f} s, so nothing was silenced. Remedy: "
                          "try again while `weft top` shows traffic on it",
                          Seconds(Clock::now() - recording.start).count())};
}

void request_silence(stats::Query& query, const Recording& recording) {
  stats::DrillRequest request{.duration = recording.duration};
  bool any = false;
  for (const Track& track : recording.tracks) {
    if (track.pid != query.process().pid || !track.rail) continue;
    request.rails.at(track.index) = static_cast<std::uint8_t>(rail_bit(*track.rail));
    any = true;
  }
  if (!any) return;
  request.snapshot_taken_at = query.process().snapshot->taken_at;
  query.request_drill(request);
}

}  // namespace

Recording run(const Options& options, const std::function<void(const Recording&)>& on_silence) {
  std::vector<stats::Query> queries = find_job(options.pids);
  Recording recording = choose(queries, options);
  Watch watch(queries, recording.tracks);
  const Duration margin = std::clamp<Duration>(recording.duration / 2, 1s, 30s);

  recording.start = Clock::now();
  watch.until("watching the job before the silence", recording.start + margin);
  drop_idle_rails(recording);
  for (stats::Query& query : queries) query.ask_again();
  stats::await_answers(queries);
  require_safe(queries, recording);

  recording.silence = Clock::now();
  for (stats::Query& query : queries) request_silence(query, recording);
  on_silence(recording);
  watch.until("the rail is silent", recording.silence + recording.duration);
  watch.until("waiting for the rail to carry data again", Clock::now() + kLongestReturn,
              [&](const Track& track) {
                return std::ranges::none_of(track.readings, &Reading::silenced) ||
                       return_of_rail(track, recording.silence);
              });
  recording.back = Clock::now();
  watch.until("watching the job after the silence", recording.back + margin);
  recording.end = Clock::now();
  return recording;
}

}  // namespace weft::tool::drill
