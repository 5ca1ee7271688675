// Reads one SQLite export of Nsight Systems.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "tool/trace/intervals.h"

namespace weft::tool::trace {

struct ExportedEvent {
  std::string name;
  Interval time;
  // False for a range that was still open when the capture ended.
  bool finished;
  // The event's fields, as JSON. The text is valid only until the `visit` function that
  // read_export() gave this event to returns.
  std::string_view json;
};

// The period for which Nsight Systems recorded one report. The times of the report's events count
// from the start of that period.
struct Capture {
  Nanos duration;
  // The wall-clock time, since the Unix epoch, at which the capture's own clock read zero.
  Nanos utc;
};

// Calls `visit` for each event of Weft's NVTX domain. Throws a SetupError that names the file if
// the file is unreadable or holds no such events.
Capture read_export(const std::string& path,
                    const std::function<void(const ExportedEvent&)>& visit);

}  // namespace weft::tool::trace
