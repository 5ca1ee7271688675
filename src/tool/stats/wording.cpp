// Writes sizes, times, peers and pending operations for a person to read.
#include "tool/stats/wording.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "tool/output/numbers.h"
#include "tool/stats/names.h"

namespace weft::tool::stats {
namespace {

constexpr auto kRounding = output::Rounding::one_decimal;

}  // namespace

std::string size_text(double bytes) {
  return output::scaled(bytes, 1024, {"B", "KiB", "MiB", "GiB", "TiB", "PiB"}, kRounding);
}
std::string count_text(double number) {
  return output::scaled(number, 1000, {"", "k", "M", "G"}, kRounding);
}
std::string time_text(double microseconds) {
  return output::scaled(microseconds, 1000, {"us", "ms", "s"}, kRounding);
}

std::string percentile_text(const Traffic& traffic, std::uint64_t percent) {
  std::array<std::uint64_t, kBuckets> sums{};
  std::partial_sum(traffic.latencies.begin(), traffic.latencies.end(), sums.begin());
  if (sums.back() == 0) return "-";
  const auto bucket =
      std::lower_bound(sums.begin(), sums.end(), (sums.back() * percent + 99) / 100) - sums.begin();
  return bucket + 1 == kBuckets ? "over 4 s" : time_text(std::exp2(bucket));
}

std::string rail_title(const Device& device, unsigned rail) {
  return formatted("rail {} {}{}", rail, device.rails[rail].name.text(),
                   has_rail(device.failover.standby, rail) ? " (standby)" : "");
}

Emphasis emphasis_of(RailState state) {
  if (state == RailState::out) return Emphasis::failure;
  return state == RailState::slow ? Emphasis::warning : Emphasis::none;
}

const char* explain(Awaited awaited) {
  // The explanations are in the order of the enum.
  constexpr std::array kExplanations{"the peer to answer",
                                     "the peer to post its receive",
                                     "room in a local queue, or for libfabric to connect",
                                     "the NIC to finish",
                                     "the peer's report, after a failed rail or an abort",
                                     "the peer to send",
                                     "the rest of its stripes",
                                     "the peer to retire earlier operations",
                                     "the peer's receipt",
                                     "the peer to register its part"};
  static_assert(kExplanations.size() == kAwaitedNames.size());
  return kExplanations.at(static_cast<std::size_t>(awaited));
}

PeerNames::PeerNames(const Snapshot& snapshot) {
  for (const Device& device : snapshot.devices) {
    for (const PeerTraffic& peer : device.peers) ids_[peer.name.text()].insert(peer.name.id);
  }
}

std::string PeerNames::operator()(const ProcessName& peer) const {
  const std::string text = peer.text();
  const auto found = ids_.find(text);
  const bool ambiguous = found != ids_.end() && found->second.size() > 1;
  return ambiguous ? formatted("{} id {}", text, id_text(peer.id)) : text;
}

std::vector<Line> pending_lines(const Device& device, const PeerNames& names,
                                std::uint32_t least_ms) {
  // The key begins with the negated stall time, so that the longest stall sorts first.
  std::map<std::tuple<std::int64_t, std::string, Emphasis>, unsigned> alike;
  for (const Pending& one : device.pending) {
    if (one.stalled_ms < least_ms) continue;
    std::string text = formatted("{}{} with {}, on connection {}: waits for {}", name_of(one.work),
                                 one.bytes > 0 ? " of " + size_text(one.bytes) : "",
                                 names(one.peer), one.connection, explain(one.awaited));
    for (unsigned rail = 0; rail < device.rails.size(); ++rail) {
      if (has_rail(one.rails, rail)) text += formatted(", rail {}", rail);
    }
    Emphasis emphasis = Emphasis::none;
    if (one.stalled_ms >= kStallMs) {
      text += formatted("; stalled for {} s", one.stalled_ms / 1000);
      emphasis = Emphasis::warning;
    }
    if (one.peer_silent != 0) {
      text += "; the peer is silent";
      emphasis = Emphasis::failure;
    }
    ++alike[{-std::int64_t{one.stalled_ms}, text, emphasis}];
  }
  std::vector<Line> lines;
  lines.reserve(alike.size());
  for (const auto& [key, number] : alike)
    lines.push_back({formatted("{} x {}", number, std::get<1>(key)), std::get<2>(key)});
  return lines;
}

std::vector<std::string> unseen_notes(const Report& report) {
  std::vector<std::string> notes;
  for (const auto& [host, unseen] : report.hosts) {
    std::vector<std::string> pids;
    pids.reserve(unseen.pids.size());
    for (const pid_t pid : unseen.pids) pids.push_back(std::to_string(pid));
    if (!pids.empty()) {
      notes.push_back(formatted(
          "Another user's processes on {} use Weft, and may not be read: {}. Remedy: run weft as "
          "that user, or as root with CAP_SYS_PTRACE",
          host, joined(pids, ", ")));
    }
    if (unseen.proc_hides_others) {
      notes.push_back(formatted(
          "Another user's processes on {} would not be seen, because /proc hides them. Remedy: run "
          "weft as root",
          host));
    }
  }
  return notes;
}

}  // namespace weft::tool::stats
