#include "common/log.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "common/call_outs.h"

namespace weft {
namespace {

std::atomic<LogSink> current_sink;

}  // namespace

void set_log_sink(LogSink sink) { current_sink = sink; }

void log(Severity severity, const char* text, const std::source_location& where) noexcept {
  const LogSink sink = current_sink;
  if (!sink) return;
  if (!call_outs::must_wait()) return sink(severity, text, where);
  try {
    call_outs::submit([=, line = std::string(text)] { sink(severity, line.c_str(), where); });
  } catch (const std::bad_alloc&) {
    sink(severity, text, where);  // This may be the line that says that memory has run out.
  }
}

void exit_with(const char* text, const std::source_location& where) noexcept {
  log(Severity::warning, text, where);
  call_outs::run_all();
  std::fprintf(stderr, "NET/Weft %s\n", text);
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);  // Exit handlers could wait for the application's other threads.
}

}  // namespace weft
