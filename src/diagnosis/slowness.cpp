// The rules by which a process finds that it, or one of its links, slows a running job down.
#include <algorithm>
#include <set>

#include "diagnosis/evidence.h"

namespace weft::diagnosis {
namespace {

using namespace std::chrono_literals;

// The bytes a second that a link's NIC delivers while that link has data. Links to other peers
// share the NIC, so their bytes count too. `margin` is added to the time.
std::uint64_t rate_of(const Link& link, std::span<const Link> all, Duration margin) {
  std::uint64_t bytes = 0;
  Duration busy = 1ms;
  for (const Link& other : all) {
    if (other.nic != link.nic || other.rail != link.rail) continue;
    bytes += other.bytes;
    busy = std::max(busy, other.busy);
  }
  return static_cast<std::uint64_t>(static_cast<double>(bytes) /
                                    std::chrono::duration<double>(busy + margin).count());
}

void find_slow_links(const Evidence& evidence, std::vector<Finding>& findings) {
  constexpr std::uint64_t kTimesSlower = 4;
  const BestLink& best = evidence.best_link;
  for (const Link& link : evidence.links) {
    // A link that is idle much of the time does not hold the job up, whatever its rate.
    const bool holds_up = link.busy * 10 >= link.watched * 6;
    if (!holds_up && !(link.marked_slow && link.bytes > 0)) continue;
    // Smaller transfers are slower on any link.
    const bool comparable = 2 * link.bytes >= link.transfers * best.transfer_size;
    const std::uint64_t rate = rate_of(link, evidence.links, {});
    if (!link.marked_slow && !(comparable && rate * kTimesSlower < best.rate)) continue;
    findings.push_back({.subject = evidence.own.self,
                        .witness = link.peer,
                        .measured = rate,
                        .usual = best.rate,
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
                      .kind = Finding::Kind::late});
}

}  // namespace

BestLink best_of(std::span<const Link> links) {
  // Busy times are sampled every 10 ms. With this margin, even the luckiest of a large job's links
  // does not seem several times faster than it is.
  constexpr Duration kMargin = 40ms;
  constexpr std::uint64_t kLeastTransferSize = 16 << 10;  // Less shows latency, and not a rate.
  BestLink best;
  std::set<std::pair<std::string, unsigned>> measured;
  for (const Link& link : links) {
    if (link.transfers == 0 || link.bytes < link.transfers * kLeastTransferSize ||
        !measured.emplace(link.nic.text(), link.rail).second)
      continue;
    const std::uint64_t rate = rate_of(link, links, kMargin);
    if (rate > best.rate) best = {rate, link.bytes / link.transfers};
  }
  return best;
}

void find_slowness(const Evidence& evidence, std::vector<Finding>& findings) {
  find_slow_links(evidence, findings);
  for (const Position& ours : evidence.own.positions) find_lateness(evidence, ours, findings);
}

}  // namespace weft::diagnosis
