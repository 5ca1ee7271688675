// Restores the signal handlers that the weft command was started with. Some libraries that
// libfabric loads install their own before main. Those would catch a fatal signal, write a
// backtrace file and exit, so that the parent could not tell that a signal had ended the process.
#include "ofi/signal_handlers.h"

#include <optional>

#include "common/blocked_signals.h"

namespace weft::tool {
namespace {

// Both objects exist only while the shared libraries run their constructors. A signal that arrives
// in that time is blocked, and is delivered once the original handlers are back.
constinit std::optional<BlockedSignals> blocked;
constinit std::optional<ofi::KeptSignalHandlers> kept;

void before_libraries_start() {
  blocked.emplace();
  kept.emplace();
}
// The dynamic loader calls the functions in .preinit_array before any library's constructor.
[[gnu::used, gnu::section(".preinit_array")]] void (*const kRunFirst)() = before_libraries_start;

[[gnu::constructor]] void after_libraries_have_started() {
  kept.reset();
  blocked.reset();
}

}  // namespace
}  // namespace weft::tool
