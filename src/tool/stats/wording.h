// The words and numbers that the text of `weft stats` and the screen of `weft top` share.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "tool/output/line.h"
#include "tool/stats/report.h"

namespace weft::tool::stats {

using output::Emphasis;
using output::Line;

// An operation counts as stalled once its connection has moved nothing for this long.
inline constexpr std::uint32_t kStallMs = 1000;

inline constexpr const char* kNoProcess = "No process of this user on this host has Weft running.";

std::string size_text(double bytes);
std::string count_text(double number);
std::string time_text(double microseconds);
// Returns a percentile of the send latency, as the upper bound of the histogram bucket that holds
// it.
std::string percentile_text(const Traffic& traffic, std::uint64_t percent);

// Returns "rail 1 eth1", with a remark if the rail is a standby.
std::string rail_title(const Device& device, unsigned rail);
Emphasis emphasis_of(RailState state);

// Returns the words that follow "waits for" in the line of a pending operation.
const char* explain(Awaited awaited);

// Names the peers of one process. Peers that would read the same, as two containers can, are
// followed by their ids.
class PeerNames {
 public:
  explicit PeerNames(const Snapshot& snapshot);
  std::string operator()(const ProcessName& peer) const;

 private:
  std::map<std::string, std::set<ProcessId>> ids_;
};

// Describes the device's operations that have been stalled for at least `least_ms`, longest first.
// Operations with the same description share one line.
std::vector<Line> pending_lines(const Device& device, const PeerNames& names,
                                std::uint32_t least_ms);

// Returns a sentence for each way in which the report may lack other users' processes.
std::vector<std::string> unseen_notes(const Report& report);

}  // namespace weft::tool::stats
