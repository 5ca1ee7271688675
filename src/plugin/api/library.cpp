// What the plugin does when it is loaded, and when the process exits.
#include <unistd.h>

#include "common/shutdown.h"
#include "ofi/signal_handlers.h"
#include "plugin/exit_notice.h"

namespace weft::plugin::api {
namespace {

// The library is linked with -z initfirst, so this runs before the constructors of those it needs.
[[gnu::constructor(101)]] void on_load(int /*argc*/, char** /*argv*/, char** variables) {
  // After clearenv, both are null.
  if (environ || !variables) return ofi::construct_libfabric();
  // The library was loaded with the program, which has no signal handlers yet, and even libc has
  // not started. Our other constructors read the environment.
  environ = variables;
}

// The loader runs this after the application's exit handlers, which may therefore still use their
// communicators, and before libfabric's destructor. With -z nodelete, dlclose does not run it.
[[gnu::destructor]] void on_process_exit() {
  leave_groups_if_exit_succeeded();
  shutdown::run();
}

}  // namespace
}  // namespace weft::plugin::api
