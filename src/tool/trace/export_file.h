// Reads one SQLite export of Nsight Systems.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "tool/trace/intervals.h"

namespace weft::tool::trace {

// One NVTX event. Its texts are valid only until the `visit` function that read_export() gave the
// event to returns.
struct ExportedEvent {
  std::string_view name;
  Interval time;
  // False for a range that was still open when the capture ended.
  bool finished;
  // True for a range of NCCL's, and false for an event of Weft's.
  bool from_nccl;
  // Nsight's number for the thread that emitted the event.
  std::int64_t thread;
  // The event's fields, as JSON. Empty for a range of NCCL's that has no payload.
  std::string_view json;

  // Returns Nsight's number for the process that emitted the event.
  std::int64_t process() const { return thread >> 24; }
};

// The period for which Nsight Systems recorded one report. The times of the report's events count
// from the start of that period.
struct Capture {
  Nanos duration;
  // The wall-clock time, since the Unix epoch, at which the capture's own clock read zero.
  Nanos utc;
};

// Calls `visit` for each event of Weft's NVTX domain and each range of NCCL's, in no particular
// order. Throws a SetupError that names the file if the file is unreadable or holds no events of
// Weft's.
Capture read_export(const std::string& path,
                    const std::function<void(const ExportedEvent&)>& visit);

}  // namespace weft::tool::trace
