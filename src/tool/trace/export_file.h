// One SQLite export of Nsight Systems.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "tool/trace/intervals.h"

namespace weft::tool::trace {

struct ExportedEvent {
  std::string name;
  Interval time;
  bool finished;  // Nsight ends the others with the report.
  std::string_view json;
};

struct Capture {
  Nanos duration;
  Nanos utc;  // Of its time zero.
};

// Visits each event of Weft's domain. Throws SetupError, naming the file and the remedy.
Capture read_export(const std::string& path,
                    const std::function<void(const ExportedEvent&)>& visit);

}  // namespace weft::tool::trace
