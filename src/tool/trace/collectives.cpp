// Times each collective, compares it with others of its kind, and gathers the causes of its delay.
#include "tool/trace/collectives.h"

#include <tuple>

#include "tool/trace/statistics.h"

namespace weft::tool::trace {
namespace {

// A collective that takes over this many times the usual time of its kind is slow.
constexpr double kSlowFactor = 1.5;
// With fewer collectives of one kind than this, no time can be called usual.
constexpr std::size_t kFewestOfAKind = 3;

// Returns Collective::time. A call or a posted receive does not start the time, because both may
// come long before the GPU reaches the collective. Only if no send was recorded do receives count.
Interval running_time(const JoinedCollective& collective, const Recording& recording,
                      const CommonClock& clock) {
  const bool any_send = std::ranges::any_of(
      collective.members, [](const auto& entry) { return entry.second.first_send.has_value(); });
  Nanos start = INT64_MAX, length = 0;
  for (const auto& [process, member] : collective.members) {
    const std::optional<Nanos>& first = any_send ? member.first_send : member.first_recv;
    if (!first) continue;
    start = std::min(start, clock.at(*recording.processes[process].report, *first));
    length = std::max(length, *member.end - *first);
  }
  return {start, start + length};
}

Collective summarise(const JoinedCollective& joined) {
  const NcclCall& first = joined.calls.front();
  Collective collective{.name = first.name,
                        .calls = joined.calls.size(),
                        .bytes = 0,
                        .communicator = first.communicator,
                        .ranks = joined.members.size(),
                        .transfers = joined.transfers.size()};
  for (const NcclCall& call : joined.calls) {
    if (call.name != first.name) collective.name = "NCCL calls";
    if (call.communicator != first.communicator) collective.communicator.reset();
    if (!call.bytes) collective.bytes.reset();
    if (collective.bytes) *collective.bytes += *call.bytes;
  }
  for (const auto& [connection, transfer] : joined.transfers) {
    collective.network_bytes += transfer->bytes();
    collective.finished &= transfer->send.finished && transfer->recv.finished;
  }
  return collective;
}

void compare_with_their_kind(std::vector<Collective>& collectives) {
  using Kind =
      std::tuple<std::string_view, std::size_t, std::uint64_t, std::optional<std::uint64_t>>;
  std::map<Kind, std::vector<Collective*>> kinds;
  for (Collective& one : collectives) {
    one.slow = one.has_cause() || (!one.finished && one.time.length() >= kStuck);
    if (one.finished)
      kinds[{one.name, one.calls, one.network_bytes, one.communicator}].push_back(&one);
  }
  for (const auto& [kind, alike] : kinds) {
    if (alike.size() < kFewestOfAKind) continue;
    std::vector<double> times, rates;
    for (const Collective* one : alike) {
      times.push_back(static_cast<double>(one->time.length()));
      rates.push_back(one->link_rate);
    }
    const double usual = median(times), usual_rate = median(rates);
    for (Collective* one : alike) {
      one->usual_time = static_cast<Nanos>(usual);
      one->usual_link_rate = usual_rate;
      one->slow |= static_cast<double>(one->time.length()) > kSlowFactor * usual &&
                   one->time.length() - *one->usual_time >= kLeastDelay;
    }
  }
}

}  // namespace

std::vector<Collective> judge_collectives(const std::vector<JoinedCollective>& joined,
                                          const Recording& recording, const CommonClock& clock) {
  std::vector<Collective> collectives;
  for (std::size_t i = 0; i < joined.size(); ++i) {
    Collective& collective = collectives.emplace_back(summarise(joined[i]));
    collective.joined = i;
    collective.time = running_time(joined[i], recording, clock);
  }
  std::ranges::stable_sort(collectives, {}, [](const Collective& one) { return one.time.start; });
  LateStartFinder late_starts(recording, clock);
  for (Collective& collective : collectives) {
    const JoinedCollective& parts = joined[collective.joined];
    const std::vector<Link> links = measure_links(
        recording, clock, parts.transfers, std::max(kLeastDelay, collective.time.length() / 3));
    std::vector<double> rates;
    rates.reserve(links.size());
    for (const Link& link : links) rates.push_back(link.rate);
    collective.link_rate = upper_quartile(std::move(rates));
    collective.hardware = locate_slow_hardware(links);
    collective.late = late_starts.find(parts, collective.time);
  }
  compare_with_their_kind(collectives);
  return collectives;
}

std::vector<LateStart> total_late_starts(const std::vector<Collective>& collectives) {
  std::map<std::tuple<LateStart::Kind, std::string_view, std::size_t>, LateStart> totals;
  std::vector<Interval> times;
  for (const Collective& collective : collectives) {
    times.push_back(collective.time);
    for (const LateStart& late : collective.late) {
      const std::size_t process = late.kind == LateStart::kData ? 0 : *late.processes.begin();
      const auto [total, added] = totals.try_emplace({late.kind, late.node, process}, late);
      if (added) continue;
      total->second.processes.insert(late.processes.begin(), late.processes.end());
      total->second.delay += late.delay;
      ++total->second.collectives;
    }
  }
  const Nanos least = covered(std::move(times)) / 10;
  std::vector<LateStart> found;
  for (const auto& [key, late] : totals) {
    if (late.delay >= least || late.kind == LateStart::kNoCall) found.push_back(late);
  }
  std::ranges::stable_sort(found, std::greater(), &LateStart::delay);
  return found;
}

std::vector<const Collective*> slowest_collectives(const std::vector<Collective>& collectives) {
  const bool any_slow = std::ranges::any_of(collectives, &Collective::slow);
  std::vector<const Collective*> listed;
  for (const Collective& collective : collectives) {
    if (collective.slow || !any_slow) listed.push_back(&collective);
  }
  std::ranges::stable_sort(listed, std::greater(),
                           [](const Collective* one) { return one->time.length(); });
  return listed;
}

}  // namespace weft::tool::trace
