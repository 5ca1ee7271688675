// Prints a plugin's log lines on standard error, each with the rank that wrote it.
#include "tool/bench/logger.h"

#include <array>
#include <cstdarg>
#include <cstdio>

#include "common/environment.h"
#include "common/text.h"
#include "tool/bench/launcher.h"

namespace weft::bench {
namespace {

// The logger's state is global because a plugin passes it no context. That is safe because a
// process is only one rank.
int own_rank = 0;
bool shows_info = false;
bool shows_trace = false;

[[gnu::format(printf, 5, 6)]] void log_line(abi::LogLevel level, unsigned long /*flags*/,
                                            const char* /*file*/, int /*line*/, const char* format,
                                            ...) {
  const bool info = level == abi::LogLevel::info || level == abi::LogLevel::version;
  const bool trace = level == abi::LogLevel::trace;
  if ((info && !shows_info) || (trace && !shows_trace)) return;
  std::array<char, 4096> text{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  const char* label = info ? "INFO" : trace ? "TRACE" : "WARN";
  std::fprintf(stderr, "[rank %d] NCCL %s %s\n", own_rank, label, text.data());
}

}  // namespace

abi::Logger logger_for(int rank) {
  const std::string wanted = process_variable("NCCL_DEBUG").value_or("WARN");
  // Weft repeats a warning on standard error if NCCL_DEBUG is unset, because NCCL would then hide
  // it. This logger always shows warnings, so the variable is set to keep them from appearing
  // twice.
  if (!process_variable("NCCL_DEBUG")) set_environment("NCCL_DEBUG", wanted);
  own_rank = rank;
  shows_trace = iequals(wanted, "TRACE");
  shows_info = shows_trace || iequals(wanted, "INFO");
  return log_line;
}

}  // namespace weft::bench
