// Weft's log. Lines go to a sink, which in the plugin is NCCL's logger.
#pragma once

#include <cstdint>
#include <source_location>
#include <string>

namespace weft {

enum class Severity : std::uint8_t {
  warning,
  startup,  // Shown by NCCL_DEBUG=INFO.
  detail,   // Shown by NCCL_DEBUG=INFO only if NCCL_DEBUG_SUBSYS includes NET.
};

using LogSink = void (*)(Severity severity, const char* text, const std::source_location& where);

// Sets the function that receives log lines. While there is no sink, lines are dropped.
void set_log_sink(LogSink sink);

// Logs one line. The caller may hold any lock, because while a worker exists the line waits in the
// queue of common/call_outs.h.
void log(Severity severity, const char* text,
         const std::source_location& where = std::source_location::current()) noexcept;

inline void log(Severity severity, const std::string& text,
                const std::source_location& where = std::source_location::current()) noexcept {
  log(severity, text.c_str(), where);
}

// Logs `text` and ends the process with status 1. The text also goes to standard error, because
// NCCL's log may be off. The function waits for queued log lines, so the caller must hold no
// worker's lock.
[[noreturn]] void exit_with(
    const char* text, const std::source_location& where = std::source_location::current()) noexcept;

}  // namespace weft
