#include "ofi/signal_handlers.h"

#include <dlfcn.h>
#include <link.h>
#include <rdma/fabric.h>

#include "common/blocked_signals.h"
#include "common/environment.h"

namespace weft::ofi {
namespace {

// Null if the address is in no library, as SIG_DFL and SIG_IGN are.
const link_map* library_holding(auto* function) {
  Dl_info ignored;
  void* library = nullptr;
  dladdr1(reinterpret_cast<void*>(function), &ignored, &library, RTLD_DL_LINKMAP);
  return static_cast<const link_map*>(library);
}

// The loader lists libraries in the order of loading, so those that libfabric brought follow it.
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
  // Debian's libfabric needs libinfinipath. Without this variable, that library holds SIGTERM and
  // five other signals while it loads, and its destructor sets their handlers once more at exit.
  set_environment("IPATH_NO_BACKTRACE", "1");
  const KeptSignalHandlers kept;
  const BlockedSignals inherited;
  dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD);
}

}  // namespace weft::ofi
