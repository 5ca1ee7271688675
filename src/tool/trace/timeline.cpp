// Sorts the phases of transfers into one row for each rank.
#include "tool/trace/timeline.h"

#include "tool/trace/flights.h"

namespace weft::tool::trace {
namespace {

Timeline timeline_from(const std::vector<TransferRef>& transfers, Interval shown,
                       const CommonClock& clock) {
  Timeline timeline{.time = shown};
  for (const TransferRef& ref : transfers) {
    const Connection& connection = *ref.connection;
    const Transfer& transfer = *ref.transfer;
    const auto add = [&](const End& end, std::vector<Interval> TimelineRow::* list, Interval time) {
      time = clock.at(connection, time);
      if (time.length() > 0 && time.end > shown.start && time.start < shown.end)
        (timeline.rows[end.process].*list).push_back(time);
    };
    // The receiver alone cannot tell when a part left, so the wire is drawn only if the sender
    // recorded it.
    if (!transfer.send.parts.empty()) {
      for (const Part& flight : flights_of(transfer)) {
        add(connection.sender, &TimelineRow::sending, flight.time);
        add(connection.receiver, &TimelineRow::receiving, flight.time);
      }
    }
    add(connection.sender, &TimelineRow::awaiting_receiver, wait_for_receiver(transfer));
    if (transfer.recv.whole)
      add(connection.receiver, &TimelineRow::receive_open, *transfer.recv.whole);
  }
  for (auto& [process, row] : timeline.rows) {
    for (auto* list : {&row.sending, &row.awaiting_receiver, &row.receiving, &row.receive_open})
      *list = merged(std::move(*list));
  }
  return timeline;
}

}  // namespace

Timeline timeline_of(const JoinedCollective& collective, Interval time, const Recording& recording,
                     const CommonClock& clock) {
  std::map<std::size_t, Nanos> calls;
  for (const auto& [process, member] : collective.members) {
    const std::size_t report = *recording.processes[process].report;
    if (member.called) calls[process] = clock.at(report, *member.called);
    if (member.end) time.end = std::max(time.end, clock.at(report, *member.end));
  }
  Timeline timeline = timeline_from(collective.transfers, time, clock);
  for (const auto& [process, called] : calls) timeline.rows[process].called = called;
  return timeline;
}

Timeline timeline_around(Interval time, const Recording& recording, const CommonClock& clock) {
  const Nanos margin = time.length() / 2;
  return timeline_from(recording.transfers(), {time.start - margin, time.end + margin}, clock);
}

}  // namespace weft::tool::trace
