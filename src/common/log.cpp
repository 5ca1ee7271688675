// Delivers log lines to the sink, directly or through the queue of call-outs.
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
    // Log directly, because this line may be the one that reports the lack of memory.
    sink(severity, text, where);
  }
}

void exit_with(const char* text, const std::source_location& where) noexcept {
  log(Severity::warning, text, where);
  call_outs::run_all();
  std::fprintf(stderr, "NET/Weft %s\n", text);
  std::fflush(nullptr);
  // Skip the exit handlers, which could wait for the application's other threads.
  std::_Exit(EXIT_FAILURE);
}

}  // namespace weft
