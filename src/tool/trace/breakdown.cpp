// Attributes the time between each pair of ranks to causes, and finds slow rails and the slowest
// transfers.
#include "tool/trace/breakdown.h"

#include <numeric>
#include <utility>

#include "tool/trace/flights.h"
#include "tool/trace/late_peers.h"
#include "tool/trace/statistics.h"

namespace weft::tool::trace {
namespace {

// A rail with fewer finished stripes than this is not compared with the others.
constexpr std::size_t kFewestStripes = 8;

struct RailAccumulator {
  RailUse use;
  std::vector<Interval> flights;
  StripeSpeeds speeds;

  void add(const Part& flight) {
    ++use.parts;
    use.bytes += flight.bytes;
    flights.push_back(flight.time);
    if (!flight.finished) use.stuck = std::max(use.stuck, flight.time.length());
    if (!flight.eager && flight.finished) speeds.add(flight.bytes, flight.time.length());
  }
};

class PathAccumulator {
 public:
  void add(const Connection& connection, const std::vector<Capture>& captures) {
    path_.sender = connection.sender.process;
    path_.receiver = connection.receiver.process;
    if (!connection_ || connection.sender.report) connection_ = &connection;
    path_.sender_seen |= connection.sender.report.has_value();
    path_.receiver_seen |= connection.receiver.report.has_value();
    for (const End* end : {&connection.receiver, &connection.sender}) {
      for (const auto& [rail, nic] : end->nics) rails_[rail].use.nic = nic;
      append(kBackPressure, end->back_pressure);
      append(kFlush, end->flushes);
    }
    for (const auto& [rail, nic] : connection.receiver.nics) rails_[rail].use.receiver_nic = nic;
    const auto& report = connection.sender.report;
    const Interval sender_recorded{0, report ? captures[*report].duration : 0};
    for (const auto& [label, transfer] : connection.transfers) {
      add(transfer, sender_recorded);
      path_.unjoined += report && connection.receiver.report &&
                        transfer.send.whole.has_value() != transfer.recv.whole.has_value();
    }
  }

  // Divides the path's time among the causes, and returns the completed path. An instant to which
  // several causes apply is counted once, for the first of them in the order of `Cause`.
  Path finish() {
    std::vector<Interval> so_far;
    Nanos counted = 0;
    const auto count = [&](Cause cause, const std::vector<Interval>& intervals) {
      so_far.insert(so_far.end(), intervals.begin(), intervals.end());
      so_far = merged(std::move(so_far));
      const Nanos total = covered(so_far);
      path_.time[cause] += total - std::exchange(counted, total);
    };
    for (const Cause cause : {kWire, kFlush, kBackPressure, kLateReceiver})
      count(cause, causes_[cause]);
    // Time with any send open is given to the cause "other" before late senders are counted,
    // because a sender that is trying to send is not late.
    count(kOther, sends_);
    for (const Cause cause : {kLateSender, kOther}) count(cause, causes_[cause]);
    judge_rails();
    return path_;
  }

  // Returns the times at which `cause` applied, whether or not they were counted for it.
  std::vector<Interval> times_of(Cause cause, const CommonClock& clock) const {
    std::vector<Interval> times = merged(causes_[cause]);
    for (Interval& time : times) time = clock.at(*connection_, time);
    return times;
  }

 private:
  void append(Cause cause, const std::vector<Interval>& intervals) {
    causes_[cause].insert(causes_[cause].end(), intervals.begin(), intervals.end());
  }

  // Adds one transfer to the path. `sender_recorded` is the interval that the sender's report
  // covers. The sender can be called late only within it, because nothing is known of its sends at
  // other times.
  void add(const Transfer& transfer, Interval sender_recorded) {
    const Side &send = transfer.send, &recv = transfer.recv;
    if (!send.whole && !recv.whole) return;
    ++path_.transfers;
    path_.unfinished += !send.finished || !recv.finished;
    for (const Part& flight : flights_of(transfer)) {
      path_.bytes += flight.bytes;
      rails_[flight.rail].add(flight);
      // A part counts as time on the wire only if the sender recorded it, because the receiver
      // cannot tell when the part left.
      if (!send.parts.empty()) causes_[kWire].push_back(flight.time);
    }
    for (const Side* side : {&send, &recv}) {
      if (side->whole && !side->finished)
        path_.oldest_unfinished = std::max(path_.oldest_unfinished, side->whole->length());
    }
    causes_[kLateReceiver].push_back(wait_for_receiver(transfer));
    if (send.whole) sends_.push_back(*send.whole);
    if (!recv.whole) return;
    causes_[kOther].push_back(*recv.whole);
    if (send.whole || (!recv.finished && send.parts.empty() && recv.parts.empty())) {
      const Nanos offered = send.whole ? send.whole->start : recv.whole->end;
      causes_[kLateSender].push_back({std::max(recv.whole->start, sender_recorded.start),
                                      std::min(offered, sender_recorded.end)});
    }
  }

  // A rail is slow if both its overall rate and the speed of its typical stripe are well below the
  // other rails' median. Both are required so that one long stall, which lowers the overall rate
  // but not the typical speed, does not mark a rail as slow.
  void judge_rails() {
    std::map<unsigned, double> typical;
    for (auto& [rail, accumulator] : rails_) {
      accumulator.use.rail = rail;
      accumulator.use.busy = covered(accumulator.flights);
      if (accumulator.speeds.count() >= kFewestStripes)
        typical[rail] = accumulator.speeds.typical();
    }
    for (auto& [rail, accumulator] : rails_) {
      std::vector<double> speeds, rates;
      for (const auto& [other, speed] : typical) {
        if (other == rail) continue;
        speeds.push_back(speed);
        rates.push_back(rails_.at(other).use.bytes_per_second());
      }
      accumulator.use.slow = typical.contains(rail) &&
                             typical[rail] < kSlowShare * median(speeds) &&
                             accumulator.use.bytes_per_second() < kSlowShare * median(rates);
      path_.rails.push_back(accumulator.use);
    }
  }

  Path path_;
  // One of the path's connections, which tells whose clock the path's times are on.
  const Connection* connection_ = nullptr;
  std::array<std::vector<Interval>, kCauses> causes_;
  std::vector<Interval> sends_;
  std::map<unsigned, RailAccumulator> rails_;
};

// Summarises one transfer for the list of the slowest. Its time starts at NCCL's first call of
// isend, and not at the receive, which is often posted far ahead. Only if the send was not recorded
// does it start at the receive.
SlowTransfer describe(std::uint64_t id, Label label, const Transfer& transfer) {
  const Side &send = transfer.send, &recv = transfer.recv;
  const Side& first = send.whole ? send : recv;
  SlowTransfer slow{.connection = id,
                    .label = label,
                    .bytes = send.bytes,
                    .time = *first.whole,
                    .finished = first.finished && (!recv.whole || recv.finished),
                    .late_receiver = wait_for_receiver(transfer).length()};
  const std::vector<Part> flights = flights_of(transfer);
  if (!flights.empty()) {
    slow.last_rail =
        std::ranges::max(flights, {}, [](const Part& part) { return part.time.end; }).rail;
    slow.bytes = 0;
    for (const Part& flight : flights) slow.bytes += flight.bytes;
  }
  if (recv.whole) slow.time.end = std::max(slow.time.end, recv.whole->end);
  return slow;
}

std::vector<SlowTransfer> slowest_of(const Recording& recording, std::size_t count) {
  std::vector<SlowTransfer> all;
  for (const auto& [id, connection] : recording.connections) {
    for (const auto& [label, transfer] : connection.transfers) {
      if (transfer.send.whole || transfer.recv.whole) all.push_back(describe(id, label, transfer));
    }
  }
  std::ranges::stable_sort(all, std::greater(),
                           [](const SlowTransfer& one) { return one.time.length(); });
  all.resize(std::min(count, all.size()));
  for (SlowTransfer& one : all) {
    one.sender = recording.connections.at(one.connection).sender.process;
    one.receiver = recording.connections.at(one.connection).receiver.process;
  }
  return all;
}

}  // namespace

Nanos Path::total() const { return std::accumulate(time.begin(), time.end(), Nanos{0}); }

double Path::usual_bytes_per_second() const {
  std::vector<double> rates;
  for (const RailUse& rail : rails) {
    if (!rail.slow) rates.push_back(rail.bytes_per_second());
  }
  return median(rates);
}

Breakdown compute_breakdown(const Recording& recording, const CommonClock& clock,
                            std::size_t slowest) {
  std::map<std::pair<std::size_t, std::size_t>, PathAccumulator> accumulators;
  for (const auto& [id, connection] : recording.connections) {
    accumulators[{connection.sender.process, connection.receiver.process}].add(connection,
                                                                               recording.captures);
  }
  Breakdown breakdown{.slowest = slowest_of(recording, slowest)};
  std::vector<PathTimes> times;
  for (auto& [ranks, accumulator] : accumulators) {
    breakdown.paths.push_back(accumulator.finish());
    times.push_back({.wire = accumulator.times_of(kWire, clock),
                     .late_receiver = accumulator.times_of(kLateReceiver, clock),
                     .late_sender = accumulator.times_of(kLateSender, clock)});
  }
  mark_late_peers(breakdown.paths, times, recording.processes);
  std::ranges::stable_sort(breakdown.paths, std::greater(), &Path::total);
  return breakdown;
}

}  // namespace weft::tool::trace
