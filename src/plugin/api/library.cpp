// The plugin's ELF constructor and destructor, which run when it is loaded and when the process
// exits.
#include <unistd.h>

#include "common/shutdown.h"
#include "ofi/admin_thread.h"
#include "ofi/signal_handlers.h"
#include "plugin/team_exit.h"

namespace weft::plugin::api {
namespace {

// The plugin is linked with -z initfirst, so this constructor runs before those of its
// dependencies.
[[gnu::constructor(101)]] void on_load(int /*argc*/, char** /*argv*/, char** variables) {
  // Under dlopen, libc has already set `environ`, unless the program has called clearenv. In that
  // case `variables` is null too.
  if (environ || !variables) return ofi::construct_libfabric();
  // The plugin was loaded with the program, which has no signal handlers to protect yet. Even libc
  // has not started, so `environ` is set here for Weft's other constructors, which read it.
  environ = variables;
}

// The loader runs this destructor after the application's exit handlers, which may therefore still
// use their communicators, and before libfabric's destructor. The plugin is linked with -z
// nodelete, so dlclose does not run it.
[[gnu::destructor]] void on_process_exit() {
  leave_teams_if_exit_succeeded();
  shutdown::run();
  ofi::await_stalled_jobs();
}

}  // namespace
}  // namespace weft::plugin::api
