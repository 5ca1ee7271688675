// Relates the clocks of the reports to each other, so that their events can be compared.
#pragma once

#include <map>
#include <vector>

#include "tool/trace/recording.h"

namespace weft::tool::trace {

// Converts the times of any report to one clock, which is that of the first report.
struct CommonClock {
  // How far each report's clock is ahead of the common one. An entry applies to the report's times
  // before the entry's key, and the last entry has the greatest possible key.
  std::vector<std::map<Nanos, Nanos>> offsets;

  Nanos at(std::size_t report, Nanos time) const {
    return time - offsets[report].upper_bound(time)->second;
  }
  // Moves both ends of `time` by the same amount, so that its length stays as it was measured.
  Interval at(std::size_t report, Interval time) const {
    const Nanos start = at(report, time.start);
    return {start, start + (time.end - time.start)};
  }
  // Converts a time of either end of `connection`, once align_clocks() has run.
  Interval at(const Connection& connection, Interval time) const {
    return at(connection.sender.report ? *connection.sender.report : *connection.receiver.report,
              time);
  }
};

// Moves each receiver's times onto its sender's clock. The hosts need not agree on the time: a
// stripe leaves after its receive is posted and arrives after it has left, which bounds the offset
// between the clocks. Within those bounds, the median stripe is assumed to arrive at the moment
// that it completes at the sender.
CommonClock align_clocks(Recording& recording);

}  // namespace weft::tool::trace
