// `weft drill`, which silences one rail of a running job and watches what the job does. choice.cpp
// chooses the rails, run.cpp runs the drill, and verdict.cpp judges what it recorded.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/deadline.h"
#include "common/format.h"
#include "common/limits.h"
#include "tool/stats/reader.h"

namespace weft::tool::drill {

using Seconds = std::chrono::duration<double>;

inline constexpr std::chrono::seconds kUsualSilence{10};

struct Options {
  std::string rail;  // A rail's number, or a NIC's name.
  std::vector<pid_t> pids;
  std::optional<std::chrono::milliseconds> duration;
};

// Each value is the command's exit status.
enum class Verdict { carried_on = 0, did_not_carry_on = 1, could_not_tell = 3, refused = 4 };

// Thrown to end the command before any rail has been silenced.
struct NoDrill {
  Verdict verdict;
  std::string reason;
};

// What one snapshot says of one device.
struct Reading {
  Time time;
  std::uint64_t messages = 0;                    // Sent and received, with all peers.
  std::array<std::uint64_t, kMaxRails> bytes{};  // Sent and received, on each rail.
  // These three describe the rail that is to be silenced.
  std::uint64_t failovers = 0;
  bool silenced = false, down = false;
  bool waiting = false;  // True if some operation is pending.
  bool failed = false;   // True if a connection has failed.
};

// One device of one process, and its readings in the order of time. There is always at least one.
struct Track {
  pid_t pid;
  std::size_t index;  // The device's place in the process's snapshots.
  std::string name;
  std::vector<std::string> nics;
  // The rail to silence. Empty for a device that only counts towards the job's total.
  std::optional<unsigned> rail;
  std::vector<Reading> readings{};
  bool ended = false;  // Set when the process is found to have exited, or to have finalized Weft.

  std::string title() const { return formatted("device {} of process {}", name, pid); }
  std::span<const Reading> between(Time from, Time to) const {
    return {std::ranges::lower_bound(readings, from, {}, &Reading::time),
            std::ranges::upper_bound(readings, to, {}, &Reading::time)};
  }
};

struct Recording {
  std::vector<Track> tracks;
  std::chrono::milliseconds duration{};
  // When the watch began, when the silence was asked for, when the tool stopped waiting for the
  // rails to come back, and when the watch ended.
  Time start{}, silence{}, back{}, end{};
};

// One value each for before the silence, during it, and after the rail has come back. A value is
// empty if the process gave too few snapshots in that time.
template <class T>
using Phases = std::array<std::optional<T>, 3>;

// A time in which a device moved no message. The readings give only bounds on its length.
struct Pause {
  Seconds at_least{}, at_most{};
};

// What became of one device whose rail was silenced.
struct Outcome {
  pid_t pid;
  std::string device;
  unsigned rail;
  std::string nic;
  // True if another rail of the device is on the same NIC, which therefore went on carrying data.
  bool nic_shared = false;
  Verdict verdict{};
  std::string reason{};  // Empty if the device carried on.
  Phases<Pause> longest_pause{};
  std::optional<Seconds> given_up_after{};  // From the start of the silence.
  std::optional<Seconds> back_after{};      // From the end of the silence.
};

struct RailTraffic {
  unsigned rail;
  std::string nic;
  bool silenced = false;
  Phases<double> bytes_per_second{};
};

struct Report {
  Verdict verdict{};
  std::string reason{};  // Empty if the job carried on.
  Seconds duration{};    // Zero if no rail was silenced.
  std::vector<RailTraffic> rails{};
  Phases<double> total_bytes_per_second{};
  std::vector<Outcome> outcomes{};
};

// Returns a track, as yet without readings, for each device that has connections, and chooses
// the rails and the duration. Throws NoDrill, or UsageError if the job has no such rail.
Recording choose(std::span<const stats::Query> queries, const Options& options);
// Throws NoDrill unless the processes' latest snapshots allow every silence that has been chosen.
void require_safe(std::span<const stats::Query> queries, const Recording& recording);

// Runs the drill, and calls `on_silence` as the silence begins. Throws as choose() does.
Recording run(const Options& options, const std::function<void(const Recording&)>& on_silence);

// Returns when the track's rail first carried data after its silence, if it has done so.
std::optional<Time> return_of_rail(const Track& track, Time silence);
Report judge(const Recording& recording);

std::string announcement(const Recording& recording);
std::string to_text(const Report& report);
std::string to_json(const Report& report);

}  // namespace weft::tool::drill
