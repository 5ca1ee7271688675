// Attributes the time between each pair of ranks to causes, and finds slow rails, late ranks and
// the slowest transfers.
#include "tool/trace/breakdown.h"

#include <numeric>
#include <utility>

#include "tool/trace/clocks.h"

namespace weft::tool::trace {
namespace {

// A rail is called slow if both its overall rate and the speed of its typical stripe are below this
// share of the other rails' median. Both are required so that one long stall, which lowers the
// overall rate but not the typical speed, does not mark a rail as slow.
constexpr double kSlowShare = 0.6;
// A rail with fewer finished stripes than this is not compared with the others.
constexpr std::size_t kFewestStripes = 8;
// When a connection closes in mid-send, the plugin ends the NVTX ranges of the send's unfinished
// stripes, and then that of the send. A stripe that ends within this time before such a send is
// therefore taken not to have finished.
constexpr Nanos kClosingTime = 1'000'000;

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// Returns the stripes or the eager packet of `transfer`, each lasting for as long as either end saw
// it in flight. The sender's view alone is not enough, because over TCP a send can complete long
// before it arrives.
std::vector<Part> flights_of(const Transfer& transfer) {
  std::vector<Part> flights = transfer.send.parts;
  for (const Part& arrived : transfer.recv.parts) {
    const Nanos posted = transfer.recv.whole ? transfer.recv.whole->start : arrived.time.start;
    const auto sent = std::ranges::find(flights, arrived.rail, &Part::rail);
    if (sent == flights.end()) {
      flights.push_back({{posted, arrived.time.end}, arrived.rail, arrived.bytes, false, true});
    } else if (sent->time.start >= posted || !sent->eager) {
      sent->time.end = std::max(sent->time.end, arrived.time.end);
    }
  }
  for (Part& flight : flights) {
    const Side &send = transfer.send, &recv = transfer.recv;
    if (std::ranges::count(recv.parts, flight.rail, &Part::rail) > 0) {
      flight.finished = true;
    } else if (recv.whole && !recv.finished) {
      flight.time.end = std::max(flight.time.end, recv.whole->end);
      flight.finished = false;
    } else if (send.whole && !send.finished) {
      // The send did not finish. Closing a connection ends the NVTX ranges of its stripes and then
      // that of their send, so a stripe that ended just before the send did not really finish
      // either.
      flight.finished &= send.whole->end - flight.time.end > kClosingTime;
    }
  }
  return flights;
}

// Returns the interval in which NCCL was trying to start the send but the receive had not been
// posted. If no report holds the receive, the interval lasts until the send's first stripe or eager
// packet was posted, because the wait for the grant is all that the sender can see.
Interval wait_for_receiver(const Transfer& transfer) {
  const Side &send = transfer.send, &recv = transfer.recv;
  if (!send.whole) return {};
  if (recv.whole)
    return {send.whole->start,
            std::min(recv.whole->start, send.finished ? INT64_MAX : send.whole->end)};
  return {send.whole->start, send.parts.empty() ? send.whole->end : send.parts.front().time.start};
}

struct RailAccumulator {
  RailUse use;
  std::vector<Interval> flights;
  // The speed in bytes per nanosecond, and the size, of each finished stripe on the rail.
  std::vector<std::pair<double, std::uint64_t>> speeds;

  void add(const Part& flight) {
    ++use.parts;
    use.bytes += flight.bytes;
    flights.push_back(flight.time);
    if (!flight.finished) use.stuck = std::max(use.stuck, flight.time.length());
    if (flight.eager || !flight.finished || flight.time.length() == 0) return;
    speeds.emplace_back(
        static_cast<double>(flight.bytes) / static_cast<double>(flight.time.length()),
        flight.bytes);
  }
  // Returns the median speed of the rail's stripes, weighted by their sizes.
  double typical_speed() {
    std::ranges::sort(speeds);
    std::uint64_t left = 0;
    for (const auto& [speed, bytes] : speeds) left += bytes;
    left /= 2;
    for (const auto& [speed, bytes] : speeds) {
      if (bytes > left) return speed;
      left -= bytes;
    }
    return 0;
  }
};

class PathAccumulator {
 public:
  void add(const Connection& connection, const std::vector<Capture>& captures) {
    path_.sender = connection.sender.name;
    path_.receiver = connection.receiver.name;
    path_.sender_seen |= connection.sender.report.has_value();
    path_.receiver_seen |= connection.receiver.report.has_value();
    for (const End* end : {&connection.receiver, &connection.sender}) {
      for (const auto& [rail, nic] : end->nics) rails_[rail].use.nic = nic;
      append(kBackPressure, end->back_pressure);
      append(kFlush, end->flushes);
    }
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

  void judge_rails() {
    std::map<unsigned, double> typical;
    for (auto& [rail, accumulator] : rails_) {
      accumulator.use.rail = rail;
      accumulator.use.busy = covered(accumulator.flights);
      if (accumulator.speeds.size() >= kFewestStripes) typical[rail] = accumulator.typical_speed();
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
    one.sender = recording.connections.at(one.connection).sender.name;
    one.receiver = recording.connections.at(one.connection).receiver.name;
  }
  return all;
}

// Sets `late_sender` or `late_receiver` on each path in which waiting for that rank accounts for
// over half of the time. A rank that itself waited at least half as long for some rank is not
// marked, because it probably only passed the delay on.
void name_late_ranks(std::vector<Path>& paths) {
  std::map<std::string, Nanos> waited;
  for (const Path& path : paths) {
    waited[path.sender] = std::max(waited[path.sender], path.time[kLateReceiver]);
    waited[path.receiver] = std::max(waited[path.receiver], path.time[kLateSender]);
  }
  for (Path& path : paths) {
    const auto late = [&](Cause cause, const std::string& rank) {
      return path.time[cause] > path.total() / 2 && path.time[cause] / 2 > waited[rank];
    };
    path.late_receiver = late(kLateReceiver, path.receiver);
    path.late_sender = late(kLateSender, path.sender);
  }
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

Breakdown compute_breakdown(Recording recording, std::size_t slowest) {
  align_clocks(recording);
  std::map<std::pair<std::string, std::string>, PathAccumulator> accumulators;
  for (const auto& [id, connection] : recording.connections) {
    accumulators[{connection.sender.name, connection.receiver.name}].add(connection,
                                                                         recording.captures);
  }
  Breakdown breakdown{.slowest = slowest_of(recording, slowest),
                      .failures = std::move(recording.failures),
                      .unlabelled = recording.unlabelled};
  for (auto& [ranks, accumulator] : accumulators) breakdown.paths.push_back(accumulator.finish());
  name_late_ranks(breakdown.paths);
  std::ranges::stable_sort(breakdown.paths, std::greater(), &Path::total);
  return breakdown;
}

}  // namespace weft::tool::trace
