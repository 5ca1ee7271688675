// The rules by which a process finds that it, or one of its links, slows a running job down.
#include <algorithm>

#include "diagnosis/evidence.h"

namespace weft::diagnosis {
namespace {

using namespace std::chrono_literals;

// A link's bytes for each second in which it had data to deliver. Its busy time is sampled, so a
// link that was hardly ever seen busy is given the time between two samples.
std::uint64_t rate_of(const Link& link) {
  const std::chrono::duration<double> busy = std::max<Duration>(link.busy, 10ms);
  return static_cast<std::uint64_t>(static_cast<double>(link.bytes) / busy.count());
}

// Smaller transfers show a link's latency, and not its rate.
bool shows_rate(const Link& link) { return link.bytes >= link.transfers * (16 << 10); }

void find_slow_links(const Evidence& evidence, std::vector<Finding>& findings) {
  constexpr std::uint64_t kTimesSlower = 5;
  std::uint64_t best = best_rate(evidence.links);
  for (const auto& [id, neighbour] : evidence.neighbours)
    best = std::max(best, neighbour.status ? neighbour.status->best_rate : 0);
  for (const Link& link : evidence.links) {
    // A link that is idle much of the time does not hold the job up, whatever its rate.
    const bool holds_up = link.busy * 10 >= link.watched * 6;
    const bool outlier = holds_up && shows_rate(link) && rate_of(link) * kTimesSlower < best;
    if (!outlier && !(link.marked_slow && link.bytes > 0)) continue;
    findings.push_back({.subject = evidence.own.self,
                        .witness = link.peer,
                        .measured = rate_of(link),
                        .usual = best,
                        .nic = link.nic,
                        .kind = Finding::Kind::slow_link,
                        .rail = link.rail});
  }
}

// Finds whether we entered our recent collectives well after all our neighbours. The time that a
// history takes to arrive makes its rank seem later than it was, and so never counts against us.
void find_lateness(const Evidence& evidence, const Position& ours, std::vector<Finding>& findings) {
  constexpr Duration kLeastLateness = 5ms, kOldest = 60s;
  const std::vector<Fellow> fellows = evidence.fellows(ours);
  std::uint64_t last = ours.entered;
  for (const Fellow& fellow : fellows) {
    if (!fellow.history) return;
    last = std::min(last, fellow.history->first + fellow.history->entries.size() - 1);
  }
  const History own = evidence.history(ours.communicator, last);
  if (fellows.empty() || own.entries.empty()) return;
  Duration span{}, lateness{};
  unsigned compared = 0, times_late = 0;
  for (std::size_t index = 1; index < own.entries.size(); ++index) {
    const Time entered_at = own.entries[index].entered_at;
    Time latest_other = Time::min();
    for (const Fellow& fellow : fellows) {
      const History::Entry* theirs = fellow.history->find(own.first + index);
      latest_other = std::max(latest_other, theirs ? theirs->entered_at : Time::max());
    }
    if (latest_other == Time::max() || evidence.now - entered_at > kOldest) continue;
    // A program may enter many collectives at once, and is then late only once for all of them.
    const Duration gap = entered_at - own.entries[index - 1].entered_at;
    const Duration late = std::clamp(entered_at - latest_other, Duration{}, gap);
    ++compared;
    span += gap;
    lateness += late;
    times_late += late >= kLeastLateness && late * 4 >= gap;
  }
  if (times_late < 3 || lateness * 4 < span) return;
  findings.push_back({.subject = evidence.own.self,
                      .witness = fellows.front().status.name,
                      .communicator = ours.communicator,
                      .measured = static_cast<std::uint64_t>(lateness / compared / 1us),
                      .usual = static_cast<std::uint64_t>(span / compared / 1us),
                      .kind = Finding::Kind::late,
                      .corroborated = times_late >= 6 && times_late * 10 >= compared * 8});
}

}  // namespace

std::uint64_t best_rate(std::span<const Link> links) {
  std::uint64_t best = 0;
  for (const Link& link : links) best = std::max(best, shows_rate(link) ? rate_of(link) : 0);
  return best;
}

void find_slowness(const Evidence& evidence, std::vector<Finding>& findings) {
  find_slow_links(evidence, findings);
  for (const Position& ours : evidence.own.positions) find_lateness(evidence, ours, findings);
}

}  // namespace weft::diagnosis
