// Finds and undoes the changes that libfabric's libraries make to signal handlers.
#include "ofi/signal_handlers.h"

#include <dlfcn.h>
#include <link.h>
#include <rdma/fabric.h>

#include "common/blocked_signals.h"
#include "common/environment.h"

namespace weft::ofi {
namespace {

// Returns the loaded library that holds `function`, or null if none does, as for SIG_DFL and
// SIG_IGN.
const link_map* library_holding(auto* function) {
  Dl_info ignored;
  void* library = nullptr;
  dladdr1(reinterpret_cast<void*>(function), &ignored, &library, RTLD_DL_LINKMAP);
  return static_cast<const link_map*>(library);
}

// Whether `handler` is in libfabric or in a library that was loaded after it. The dynamic loader
// lists libraries in the order of loading, so libfabric's dependencies follow libfabric.
bool came_with_libfabric(sighandler_t handler) {
  const link_map* const libfabric = library_holding(fi_version);
  const link_map* library = library_holding(handler);
  while (library && library != libfabric) library = library->l_prev;
  return library != nullptr;
}

}  // namespace

KeptSignalHandlers::KeptSignalHandlers() {
  for (int number = 1; number < NSIG; ++number) sigaction(number, nullptr, &before_[number]);
}

KeptSignalHandlers::~KeptSignalHandlers() {
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction now{};
    sigaction(number, nullptr, &now);
    if (now.sa_handler != before_[number].sa_handler && came_with_libfabric(now.sa_handler))
      sigaction(number, &before_[number], nullptr);
  }
}

void construct_libfabric() {
  // Debian's libfabric depends on libinfinipath. Without IPATH_NO_BACKTRACE, libinfinipath takes
  // over SIGTERM and five other signals when it loads, and its destructor sets their handlers again
  // at exit.
  set_environment("IPATH_NO_BACKTRACE", "1");
  const KeptSignalHandlers kept;
  const BlockedSignals inherited;
  dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD);
}

}  // namespace weft::ofi
