// Log lines, which go wherever the host has asked for them.
#pragma once

#include <cstdint>
#include <source_location>
#include <string>

namespace weft {

enum class Severity : std::uint8_t {
  warning,
  startup,  // Shown by NCCL_DEBUG=INFO.
  detail,   // Needs NET in NCCL_DEBUG_SUBSYS as well.
};

using LogSink = void (*)(Severity severity, const char* text, const std::source_location& where);

// Without a sink, lines are dropped.
void set_log_sink(LogSink sink);

// Any lock may be held: while a worker exists, the line waits in the queue of base/call_outs.h.
void log(Severity severity, const char* text,
         const std::source_location& where = std::source_location::current()) noexcept;

inline void log(Severity severity, const std::string& text,
                const std::source_location& where = std::source_location::current()) noexcept {
  log(severity, text.c_str(), where);
}

// Logs why, also on standard error since the host's log may be off, and ends the process. It
// waits for queued log lines, so the caller must hold no worker's lock.
[[noreturn]] void exit_with(
    const char* text, const std::source_location& where = std::source_location::current()) noexcept;

}  // namespace weft
