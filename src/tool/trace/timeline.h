// What each rank did during one stretch of time, for the page that --html writes.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "tool/trace/clocks.h"
#include "tool/trace/join.h"

namespace weft::tool::trace {

// One rank's part of a timeline. The times are on the common clock, and each list is merged.
struct TimelineRow {
  std::optional<Nanos> called;
  // When the rank's data was on the wire, and when a send of its waited for a receive to be posted.
  std::vector<Interval> sending, awaiting_receiver;
  // When data was on the wire towards the rank, and when it had a receive open.
  std::vector<Interval> receiving, receive_open;
};

struct Timeline {
  // The time that the timeline covers. The intervals in the rows may reach beyond it.
  Interval time;
  // The rows, by the index of their process in Recording::processes.
  std::map<std::size_t, TimelineRow> rows;
};

// Returns the timeline of `collective`, which ran at `time`.
Timeline timeline_of(const JoinedCollective& collective, Interval time, const Recording& recording,
                     const CommonClock& clock);
// Returns a timeline of every transfer during `time`, and for half as long before and after it.
Timeline timeline_around(Interval time, const Recording& recording, const CommonClock& clock);

}  // namespace weft::tool::trace
