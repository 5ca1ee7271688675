// Gives the command the signal handlers that it was started with. Libraries that libfabric needs
// install their own before main, which would turn a signal into an exit status and a file.
#include "ofi/signal_handlers.h"

#include <optional>

#include "common/blocked_signals.h"

namespace weft::tool {
namespace {

// A signal that arrives while the libraries start is delivered once the handlers are back.
constinit std::optional<BlockedSignals> blocked;
constinit std::optional<ofi::KeptSignalHandlers> kept;

void before_libraries_start() {
  blocked.emplace();
  kept.emplace();
}
[[gnu::used, gnu::section(".preinit_array")]] void (*const kRunFirst)() = before_libraries_start;

[[gnu::constructor]] void after_libraries_have_started() {
  kept.reset();
  blocked.reset();
}

}  // namespace
}  // namespace weft::tool
