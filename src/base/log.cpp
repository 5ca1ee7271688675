#include "base/log.h"

#include <atomic>

namespace weft {
namespace {

std::atomic<LogSink> current_sink;

}  // namespace

void set_log_sink(LogSink sink) { current_sink = sink; }

void log(Severity severity, const char* text, const std::source_location& where) noexcept {
  if (const LogSink sink = current_sink) sink(severity, text, where);
}

}  // namespace weft
