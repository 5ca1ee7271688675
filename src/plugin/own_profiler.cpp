// Names Weft's library as NCCL's profiler plugin.
#include "plugin/own_profiler.h"

#include <dlfcn.h>

#include "common/environment.h"
#include "common/format.h"
#include "common/log.h"
#include "plugin/nccl_release.h"
#include "plugin/nccl_settings.h"

namespace weft::plugin {

void offer_own_profiler() {
  constexpr const char* kVariable = "NCCL_PROFILER_PLUGIN";
  // The dynamic loader finds a library that is loaded already by this name, wherever its file is.
  constexpr const char* kSoname = "libnccl-net-weft.so";
  if (!NcclRelease::current().needs_profiler_named || nccl_setting(kVariable)) return;
  // NCCL is about to load this library if it exists, so the handle need not be closed.
  if (dlopen("libnccl-profiler.so", RTLD_NOW | RTLD_LOCAL)) return;
  set_environment(kVariable, kSoname);
  log(Severity::startup,
      formatted("set {}={}, so that verdicts can name collectives", kVariable, kSoname));
}

}  // namespace weft::plugin
