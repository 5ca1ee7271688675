// Estimates the offset between the clocks of two Nsight Systems reports from the transfers that
// both recorded.
#include "tool/trace/clocks.h"

namespace weft::tool::trace {
namespace {

// Clocks drift, so a report's time is divided into steps of this length, and the offset between two
// clocks is estimated separately for each step.
constexpr Nanos kStep = 100'000'000;
// The most that two clocks are assumed to drift apart in a step: 100 ppm, which is twice the error
// of a poor quartz crystal.
constexpr Nanos kDriftPerStep = kStep / 10'000;
constexpr Nanos kUnbounded = INT64_MAX / 2;

// How far the clock of one report, called the measured report, is ahead of the clock of another.
// There is a separate offset for each kStep of the measured report's time.
class ClockOffset {
 public:
  // `by_wall_clock` is the offset that the two hosts' wall clocks imply. It serves as the estimate
  // for the steps before the first in which a transfer gives one.
  explicit ClockOffset(Nanos by_wall_clock) : by_wall_clock_(by_wall_clock) {}

  // Takes bounds on the offset, and estimates of it, from one transfer between the two reports.
  // `reverse` is false if the measured report holds the transfer's receive, and true if it holds
  // the send.
  void learn(const Transfer& transfer, bool reverse) {
    for (const Part& sent : transfer.send.parts) {
      const auto arrived = std::ranges::find(transfer.recv.parts, sent.rail, &Part::rail);
      if (arrived == transfer.recv.parts.end()) continue;
      Step& step = steps_[(reverse ? sent : *arrived).time.start / kStep];
      const Nanos most = arrived->time.start - sent.time.start;
      // A stripe leaves after its receive is posted, unless it has a standing grant. If such a
      // stripe arrives after the receive is posted, it left at most one crossing of the wire too
      // early.
      const bool granted =
          !sent.eager && transfer.recv.whole && transfer.recv.whole->start <= arrived->time.start;
      const Nanos least = granted ? transfer.recv.whole->start - sent.time.start : -kUnbounded;
      step.least = std::max(step.least, reverse ? -most : least);
      step.most = std::min(step.most, reverse ? -least : most);
      // A finished stripe gives an estimate, on the assumption that it arrived at the moment that
      // it completed at the sender. An eager packet gives none, because its arrival is recorded
      // only once its receive is posted, which may be much later.
      if (sent.eager || !sent.finished) continue;
      const Nanos guess = arrived->time.start - sent.time.end;
      step.guesses.push_back(reverse ? -guess : guess);
    }
  }

  // Fixes each step's offset at the median of its estimates, kept within its bounds. Call this
  // once, after every learn() and before at().
  void settle() {
    spread_bounds(steps_.begin(), steps_.end());
    spread_bounds(steps_.rbegin(), steps_.rend());
    Nanos guess = by_wall_clock_;
    for (auto& [number, step] : steps_) {
      std::ranges::sort(step.guesses);
      if (!step.guesses.empty()) guess = step.guesses[step.guesses.size() / 2];
      guess = step.offset = std::min(std::max(guess, step.least), step.most);
    }
  }

  Nanos at(Nanos time) const {
    if (steps_.empty()) return by_wall_clock_;
    const auto step = steps_.lower_bound(time / kStep);
    return (step == steps_.end() ? std::prev(step) : step)->second.offset;
  }

  // Returns the measured report's offsets from the common clock, in the form of
  // CommonClock::offsets. `other` is the other report, whose offsets `clock` must already have.
  std::map<Nanos, Nanos> from_common(const CommonClock& clock, std::size_t other) const {
    const auto offset_at = [&](Nanos time) { return time - clock.at(other, time - at(time)); };
    std::map<Nanos, Nanos> offsets;
    for (const auto& [number, step] : steps_)
      offsets[(number + 1) * kStep] = offset_at(number * kStep + kStep / 2);
    const Nanos last = offsets.empty() ? offset_at(0) : offsets.rbegin()->second;
    offsets[INT64_MAX] = last;
    return offsets;
  }

 private:
  struct Step {
    Nanos least = -kUnbounded, most = kUnbounded, offset = 0;
    std::vector<Nanos> guesses;
  };

  // Walks the steps from `step` to `end`, and tightens the bounds on each step's offset with those
  // of the step visited before it, allowing for the drift between the two.
  static void spread_bounds(auto step, const auto& end) {
    for (auto before = step; step != end; before = step++) {
      const Nanos drift = std::abs(step->first - before->first) * kDriftPerStep;
      step->second.least = std::max(step->second.least, before->second.least - drift);
      step->second.most = std::min(step->second.most, before->second.most + drift);
    }
  }

  const Nanos by_wall_clock_;
  std::map<Nanos, Step> steps_;
};

void move_receiver(Connection& connection, const ClockOffset& offset) {
  const auto move = [&](Interval& time) {
    time = {time.start - offset.at(time.start), time.end - offset.at(time.end)};
  };
  std::ranges::for_each(connection.receiver.back_pressure, move);
  std::ranges::for_each(connection.receiver.flushes, move);
  for (auto& [label, transfer] : connection.transfers) {
    if (transfer.recv.whole) move(*transfer.recv.whole);
    for (Part& part : transfer.recv.parts) move(part.time);
  }
}

// For each ordered pair of reports, how far the second's clock is ahead of the first's.
using PairOffsets = std::map<std::pair<std::size_t, std::size_t>, ClockOffset>;

// Relates each report to the first through the fewest pairs of reports that share a connection,
// because each pair adds its own error. The reports of one node are related by that node's wall
// clock, since a ring enters a node at one rank and leaves at another. Only where no chain exists
// are the wall clocks of different nodes compared.
CommonClock chain_clocks(const PairOffsets& pairs, const Recording& recording) {
  const std::vector<Capture>& captures = recording.captures;
  std::vector<std::string_view> node_of(captures.size());
  std::map<std::string_view, std::vector<std::size_t>> reports_of;
  for (const Process& process : recording.processes) {
    if (!process.report || !node_of[*process.report].empty()) continue;
    node_of[*process.report] = process.host;
    reports_of[process.host].push_back(*process.report);
  }
  CommonClock clock;
  clock.offsets.resize(captures.size());
  for (std::size_t root = 0; root < captures.size(); ++root) {
    if (!clock.offsets[root].empty()) continue;
    clock.offsets[root][INT64_MAX] = captures.front().utc - captures[root].utc;
    std::vector<std::size_t> reached{root};
    for (std::size_t next = 0; next < reached.size(); ++next) {
      const std::size_t from = reached[next];
      for (const std::size_t to : reports_of[node_of[from]]) {
        if (!clock.offsets[to].empty()) continue;
        const Nanos ahead = captures[from].utc - captures[to].utc;
        for (const auto& [until, offset] : clock.offsets[from])
          clock.offsets[to][until == INT64_MAX ? until : until + ahead] = offset + ahead;
        reached.push_back(to);
      }
      for (auto pair = pairs.lower_bound({from, 0});
           pair != pairs.end() && pair->first.first == from; ++pair) {
        const std::size_t to = pair->first.second;
        if (!clock.offsets[to].empty()) continue;
        clock.offsets[to] = pair->second.from_common(clock, from);
        reached.push_back(to);
      }
    }
  }
  return clock;
}

}  // namespace

CommonClock align_clocks(Recording& recording) {
  PairOffsets offsets;
  const auto offset = [&](std::size_t from, std::size_t to) -> ClockOffset& {
    return offsets
        .try_emplace({from, to}, recording.captures[from].utc - recording.captures[to].utc)
        .first->second;
  };
  std::vector<Connection*> across;
  for (auto& [id, connection] : recording.connections) {
    const auto &from = connection.sender.report, &to = connection.receiver.report;
    if (!from || !to || from == to) continue;
    across.push_back(&connection);
    ClockOffset &forward = offset(*from, *to), &backward = offset(*to, *from);
    for (const auto& [label, transfer] : connection.transfers) {
      forward.learn(transfer, false);
      backward.learn(transfer, true);
    }
  }
  for (auto& [reports, one] : offsets) one.settle();
  for (Connection* connection : across) {
    move_receiver(*connection, offset(*connection->sender.report, *connection->receiver.report));
  }
  return chain_clocks(offsets, recording);
}

}  // namespace weft::tool::trace
