// Writes the output of `weft trace` for a person to read: the findings, and then the tables behind
// them.
#include <set>
#include <span>

#include "common/format.h"
#include "tool/output/numbers.h"
#include "tool/output/table.h"
#include "tool/trace/trace.h"

namespace weft::tool::trace {
namespace {

using Lines = std::vector<std::string>;

constexpr auto kRounding = output::Rounding::three_digits;

std::string duration(Nanos time) {
  return output::scaled(static_cast<double>(time), 1000, {"ns", "us", "ms", "s"}, kRounding);
}
std::string size(std::uint64_t bytes) {
  return output::scaled(static_cast<double>(bytes), 1024, {"B", "KiB", "MiB", "GiB", "TiB"},
                        kRounding);
}
std::string rate(double bytes) {
  return output::scaled(bytes, 1000, {"B/s", "kB/s", "MB/s", "GB/s"}, kRounding);
}
std::string share(Nanos part, Nanos whole) {
  return formatted("{:.0f}%",
                   whole > 0 ? 100.0 * static_cast<double>(part) / static_cast<double>(whole) : 0);
}

// Returns a titled section, or nothing if `lines` is empty. `left_out` is the number of entries
// that --top has cut.
std::string section(const char* title, const Lines& lines, std::size_t left_out = 0) {
  if (lines.empty()) return "";
  return formatted(
      "{}\n  {}\n{}\n", title, joined(lines, "\n  "),
      left_out > 0 ? formatted("  and {} more: see --top and --json\n", left_out) : "");
}

void add_errors(const Breakdown& breakdown, Lines& lines) {
  for (const Failure& failure : breakdown.failures) {
    lines.push_back(failure.rank.empty() ? formatted("Error: {}", failure.cause)
                                         : formatted("Error at {}, with {}: {}", failure.rank,
                                                     failure.peer, failure.cause));
  }
}

void add_rails(const Path& path, Lines& lines) {
  // An unfinished stripe or eager packet counts as stuck only after 100 ms, because even the
  // capture of a healthy job may end while younger ones are in flight.
  constexpr Nanos kStuck = 100'000'000;
  Lines stuck;
  Nanos longest = 0;
  for (const RailUse& rail : path.rails) {
    if (rail.stuck >= kStuck) stuck.push_back(formatted("rail {} ({})", rail.rail, rail.nic));
    longest = std::max(longest, rail.stuck);
    if (!rail.slow) continue;
    lines.push_back(
        formatted("Slow rail: rail {} ({}) from {} to {} carried {}, and the others {}.", rail.rail,
                  rail.nic, path.sender, path.receiver, rate(rail.bytes_per_second()),
                  rate(path.usual_bytes_per_second())));
  }
  if (stuck.empty()) return;
  lines.push_back(formatted("Stuck: {} had not seen what {} sent on {}, after {}.", path.receiver,
                            path.sender, joined(stuck, ", "), duration(longest)));
}

void add_ranks(const Path& path, Lines& lines) {
  const auto blame = [&](Cause cause, const char* role, const std::string& late,
                         const std::string& waiting) {
    lines.push_back(formatted("Late {}: {} kept {} waiting for {}, which is {} of their time.",
                              role, late, waiting, duration(path.time[cause]),
                              share(path.time[cause], path.total())));
  };
  if (path.late_receiver) blame(kLateReceiver, "receiver", path.receiver, path.sender);
  if (path.late_sender) blame(kLateSender, "sender", path.sender, path.receiver);
}

Lines findings(const Breakdown& breakdown) {
  Lines lines;
  add_errors(breakdown, lines);
  for (const Path& path : breakdown.paths) add_rails(path, lines);
  for (const Path& path : breakdown.paths) add_ranks(path, lines);
  if (lines.empty())
    lines.emplace_back(breakdown.paths.empty() ? "No transfer was recorded."
                                               : "No rail or rank stands out.");
  std::uint64_t unfinished = 0;
  for (const Path& path : breakdown.paths) unfinished += path.unfinished;
  if (unfinished > 0) {
    const Path& oldest = *std::ranges::max_element(breakdown.paths, {}, &Path::oldest_unfinished);
    lines.push_back(
        formatted("Unfinished: {}, at a close or when recording stopped. The oldest, from {} to "
                  "{}, had been open for {}.",
                  unfinished, oldest.sender, oldest.receiver, duration(oldest.oldest_unfinished)));
  }
  return lines;
}

Lines path_table(std::span<const Path> paths) {
  std::vector<Lines> rows{{"sender", "receiver", "transfers", "bytes", "time", "wire", "flush",
                           "back-pressure", "late receiver", "late sender", "other"}};
  for (const Path& path : paths) {
    Lines& row = rows.emplace_back(Lines{path.sender, path.receiver, std::to_string(path.transfers),
                                         size(path.bytes), duration(path.total())});
    for (const Nanos time : path.time) row.push_back(share(time, path.total()));
  }
  return paths.empty() ? Lines{} : output::fitted_table(rows, 2);
}

Lines rail_table(std::span<const Path> paths) {
  std::vector<Lines> rows{
      {"sender", "receiver", "rail", "parts", "bytes", "busy", "rate while busy", ""}};
  for (const Path& path : paths) {
    for (const RailUse& rail : path.rails) {
      rows.push_back({path.sender, path.receiver, formatted("{} {}", rail.rail, rail.nic),
                      std::to_string(rail.parts), size(rail.bytes), share(rail.busy, path.total()),
                      rate(rail.bytes_per_second()), rail.slow ? "slow" : ""});
    }
  }
  return rows.size() == 1 ? Lines{} : output::fitted_table(rows, 3);
}

Lines transfer_table(const std::vector<SlowTransfer>& transfers) {
  std::vector<Lines> rows{{"sender", "receiver", "at (s)", "bytes", "time", "late receiver",
                           "last rail", "tag", "sequence", ""}};
  for (const SlowTransfer& one : transfers) {
    rows.push_back(
        {one.sender, one.receiver, formatted("{:.6f}", static_cast<double>(one.time.start) / 1e9),
         size(one.bytes), duration(one.time.length()), duration(one.late_receiver),
         one.last_rail ? std::to_string(*one.last_rail) : "-", std::to_string(one.label.tag),
         std::to_string(one.label.sequence), one.finished ? "" : "unfinished"});
  }
  return transfers.empty() ? Lines{} : output::fitted_table(rows, 2);
}

// Lists what the reports do not show, and how that limits the findings.
Lines caveats(const Breakdown& breakdown) {
  std::set<std::string> receivers, senders;
  std::uint64_t unjoined = 0;
  for (const Path& path : breakdown.paths) {
    unjoined += path.unjoined;
    if (!path.receiver_seen) receivers.insert(path.receiver);
    if (!path.sender_seen) senders.insert(path.sender);
  }
  const auto some = [](const std::set<std::string>& ranks) {
    return ranks.size() <= 3 ? joined(ranks, ", ")
                             : formatted("{} and {} more", *ranks.begin(), ranks.size() - 1);
  };
  Lines lines;
  if (!receivers.empty()) {
    lines.push_back(
        formatted("Receives of {}: every wait for a grant counts as a late receiver, though over "
                  "TCP a slow wire looks the same.",
                  some(receivers)));
  }
  if (!senders.empty()) {
    lines.push_back(formatted(
        "Sends of {}: a late sender cannot be told from the wire, and both count as other.",
        some(senders)));
  }
  if (unjoined > 0) {
    lines.push_back(formatted(
        "The other end of {} transfers: it never came, or fell outside its capture.", unjoined));
  }
  if (breakdown.unlabelled > 0) {
    lines.push_back(formatted("{} sends and receives, because their connections had too many tags.",
                              breakdown.unlabelled));
  }
  return lines;
}

}  // namespace

std::string to_text(const Breakdown& breakdown, std::size_t top) {
  Lines found = findings(breakdown);
  const std::size_t all_found = found.size();
  found.resize(std::min(top, all_found));
  const auto paths = std::span(breakdown.paths).first(std::min(top, breakdown.paths.size()));
  std::string text =
      section("Findings", found, all_found - found.size()) +
      section("Where the time went", path_table(paths), breakdown.paths.size() - paths.size()) +
      section("Rails", rail_table(paths)) +
      section("Slowest transfers", transfer_table(breakdown.slowest)) +
      section("Missing from these reports", caveats(breakdown));
  text.pop_back();
  return text;
}

}  // namespace weft::tool::trace
