// Writes ANSI escapes when the output is a terminal that understands them.
#include "tool/output/terminal.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "common/format.h"
#include "common/text.h"

namespace weft::tool::output {

bool takes_escapes(int descriptor) {
  return isatty(descriptor) != 0 && environment("TERM") != "dumb";
}

std::string coloured(std::string_view text, Colour colour) {
  if (!takes_escapes(STDOUT_FILENO) || !environment("NO_COLOR").empty()) return std::string(text);
  return formatted("\033[{}m{}\033[0m", static_cast<int>(colour), text);
}

void show_progress(std::string_view text) {
  constexpr std::size_t kWidth = 79;
  // The environment is read only on the first call, because the watchdog's thread later calls this
  // function while a plugin may be changing the environment.
  static const bool wanted = takes_escapes(STDERR_FILENO);
  static std::atomic<bool> showing;
  if (!wanted || (!showing.exchange(!text.empty()) && text.empty())) return;
  std::fputs(formatted("\033[K{}\r", printable(text.substr(0, kWidth))).c_str(), stderr);
}

}  // namespace weft::tool::output
