// Writes the counters and the pending operations for a person to read, for `weft stats` and `weft
// top`.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "common/format.h"
#include "tool/output/numbers.h"
#include "tool/output/table.h"
#include "tool/output/terminal.h"
#include "tool/stats/stats.h"

namespace weft::tool::stats {
namespace {

using output::Colour;
using stats::PeerTraffic;
using stats::RailTraffic;
using stats::Traffic;

constexpr std::size_t kPeersInTop = 5, kStallsInTop = 10;
constexpr std::uint32_t kStallMs = 1000;

struct Wording {
  const char *name, *explanation;
};
// The JSON value and the explanation of each stats::Awaited, in the order of that enum.
constexpr Wording kAwaited[] = {{"answer", "the peer to answer"},
                                {"receive", "the peer to post its receive"},
                                {"queue", "room in a local queue, or for libfabric to connect"},
                                {"completion", "the NIC to finish"},
                                {"repair", "the peer's report, after a failed rail or an abort"},
                                {"send", "the peer to send"},
                                {"rest", "the rest of its stripes"},
                                {"room", "the peer to retire earlier operations"},
                                {"receipt", "the peer's receipt"},
                                {"part", "the peer to register its part"}};

constexpr auto kRounding = output::Rounding::one_decimal;

std::string size(double bytes) {
  return output::scaled(bytes, 1024, {"B", "KiB", "MiB", "GiB", "TiB", "PiB"}, kRounding);
}
std::string count(double number) {
  return output::scaled(number, 1000, {"", "k", "M", "G"}, kRounding);
}
std::string time(double microseconds) {
  return output::scaled(microseconds, 1000, {"us", "ms", "s"}, kRounding);
}

// Returns a percentile of the send latency, as the upper bound of the histogram bucket that holds
// it.
std::string percentile(const Traffic& traffic, std::uint64_t percent) {
  std::array<std::uint64_t, stats::kBuckets> sums{};
  std::partial_sum(traffic.latencies.begin(), traffic.latencies.end(), sums.begin());
  if (sums.back() == 0) return "-";
  const auto bucket =
      std::ranges::lower_bound(sums, (sums.back() * percent + 99) / 100) - sums.begin();
  return bucket + 1 == stats::kBuckets ? "over 4 s" : time(std::exp2(bucket));
}

std::string line(const output::Cells& cells) {
  constexpr output::Column kColumns[] = {{.width = 32, .gap = 4, .left_aligned = true},
                                         {11, 0},
                                         {10, 0},
                                         {11, 0},
                                         {10, 0},
                                         {9, 0},
                                         {9, 0},
                                         {9, 0},
                                         {8, 0},
                                         {10, 0}};
  return output::table_line(kColumns, cells) + '\n';
}

// Returns the line of one rail or peer. Bytes, messages and waiting are divided by `seconds`, which
// is 1 to show totals.
std::string row(const std::string& title, const Traffic& traffic, double seconds, bool is_peer) {
  const auto per = [&](std::uint64_t total) { return static_cast<double>(total) / seconds; };
  return line({title, size(per(traffic.sent_bytes)), count(per(traffic.sent_messages)),
               size(per(traffic.received_bytes)), count(per(traffic.received_messages)),
               percentile(traffic, 50), percentile(traffic, 99),
               is_peer ? time(per(traffic.receiver_wait_ns) / 1000) : "",
               std::to_string(traffic.retries), std::to_string(traffic.failovers)});
}

// Describes the device's pending operations. Operations with the same description share one line.
std::vector<std::string> pending_lines(const stats::Device& device) {
  // The key begins with the negated stall time, so that the longest stall sorts first.
  std::map<std::pair<std::int64_t, std::string>, unsigned> alike;
  for (const stats::Pending& one : device.pending) {
    std::string text = formatted("{}{} with {}, on connection {}: waits for {}", name_of(one.work),
                                 one.bytes > 0 ? " of " + size(one.bytes) : "", one.peer.text(),
                                 one.connection, explain(one.awaited));
    for (unsigned rail = 0; rail < std::min<std::size_t>(device.rails.size(), 8); ++rail) {
      if ((one.rails >> rail & 1) != 0) text += formatted(", rail {}", rail);
    }
    if (one.stalled_ms >= kStallMs)
      text +=
          output::coloured(formatted("; stalled for {} s", one.stalled_ms / 1000), Colour::yellow);
    if (one.peer_silent != 0) text += output::coloured("; the peer is silent", Colour::red);
    ++alike[{-std::int64_t{one.stalled_ms}, text}];
  }
  std::vector<std::string> lines;
  lines.reserve(alike.size());
  for (const auto& [key, number] : alike)
    lines.push_back(formatted("    {} x {}\n", number, key.second));
  return lines;
}

std::string table(const stats::Device& device, double seconds) {
  const stats::Device::Totals& totals = device.totals;
  std::string text =
      formatted("{} registered, in {} buffers\n",
                size(static_cast<double>(totals.registered_bytes)), totals.registered_buffers);
  text += line({"", "sent", "messages", "received", "messages", "median", "99%", "waited",
                "retries", "failovers"});
  for (unsigned number = 0; const RailTraffic& rail : device.rails)
    text += row(formatted("rail {} {}", number++, rail.name.text()), rail.traffic, seconds, false);
  for (const PeerTraffic& peer : device.peers)
    text += row("peer " + peer.name.text(), peer.traffic, seconds, true);
  return text;
}

std::string describe(const stats::Device& device, double seconds, std::size_t most_pending) {
  constexpr const char* kStuck =
      "a call has held a lock for seconds, in libfabric or a driver, so its counts are unknown";
  const stats::Device::Totals& totals = device.totals;
  std::string text = formatted(
      "  Device {}: {}", totals.name.text(),
      totals.stuck != 0 ? output::coloured(kStuck, Colour::red) + '\n' : table(device, seconds));
  const std::vector<std::string> lines = pending_lines(device);
  const std::size_t shown = std::min(lines.size(), most_pending);
  if (shown > 0) text += "  Pending:\n" + joined(std::span(lines).first(shown), "");
  if (shown < lines.size() || totals.pending_omitted > 0) text += "    and more\n";
  return text;
}

// Describes each process and its devices. Devices that a process has never used are left out,
// because they would crowd out those that it does use.
std::string describe_each(Processes processes, const auto& describe_device) {
  std::string text =
      processes.empty() ? "No process of this user on this host has Weft running.\n" : "";
  for (const Process& process : processes) {
    text += formatted("Process {} ({})", process.pid, process.command);
    if (!process.snapshot) {
      text += formatted(" {}\n", output::coloured(process.problem, Colour::red));
      continue;
    }
    text += formatted(", known to peers as {}, Weft {}\n", process.snapshot->process.text(),
                      process.snapshot->version.text());
    for (const stats::Device& device : process.snapshot->devices) {
      if (!device.peers.empty() || device.totals.stuck != 0)
        text += describe_device(process, device);
    }
  }
  return text;
}

// Subtracts the counters of `before`, an earlier snapshot of the same device, from those of
// `device`. Returns false if the two cannot be compared, because `before` was stuck behind a lock
// and so has no counters, or has a different number of rails.
bool subtract(stats::Device& device, const stats::Device& before) {
  if (before.totals.stuck != 0 || device.rails.size() != before.rails.size()) return false;
  for (std::size_t rail = 0; rail < device.rails.size(); ++rail)
    device.rails[rail].traffic -= before.rails[rail].traffic;
  std::map<ProcessId, Traffic> earlier;
  for (const PeerTraffic& peer : before.peers) earlier[peer.name.id] = peer.traffic;
  for (PeerTraffic& peer : device.peers) peer.traffic -= earlier[peer.name.id];
  return true;
}

}  // namespace

const char* name_of(stats::Work work) {
  return std::array{"connect", "send", "receive", "flush", "put", "get", "signal", "window"}.at(
      static_cast<std::size_t>(work));
}
const char* name_of(stats::Awaited awaited) {
  return kAwaited[static_cast<std::size_t>(awaited)].name;
}
const char* explain(stats::Awaited awaited) {
  return kAwaited[static_cast<std::size_t>(awaited)].explanation;
}

std::string to_text(Processes processes) {
  return describe_each(processes, [](const Process&, const stats::Device& device) {
    return describe(device, 1, SIZE_MAX);
  });
}

std::string to_rates(Processes processes, Processes before) {
  return describe_each(processes, [&](const Process& process, stats::Device device) -> std::string {
    if (device.totals.stuck != 0) return describe(device, 1, kStallsInTop);
    const auto earlier = std::ranges::find(before, process.pid, &Process::pid);
    if (earlier == before.end() || !earlier->snapshot) return {};
    const auto& devices = earlier->snapshot->devices;
    const auto same =
        std::ranges::find(devices, device.totals.name.text(),
                          [](const stats::Device& one) { return one.totals.name.text(); });
    if (same == devices.end() || !subtract(device, *same)) return {};
    std::ranges::stable_sort(device.peers, std::greater(), [](const PeerTraffic& peer) {
      return peer.traffic.sent_bytes + peer.traffic.received_bytes;
    });
    device.peers.resize(std::min(device.peers.size(), kPeersInTop));
    std::erase_if(device.pending,
                  [](const stats::Pending& one) { return one.stalled_ms < kStallMs; });
    return describe(device, std::chrono::duration<double>(process.time - earlier->time).count(),
                    kStallsInTop);
  });
}

}  // namespace weft::tool::stats
