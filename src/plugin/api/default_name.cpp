// Makes the name libnccl-net.so lead to this plugin, through an alias. Giving the plugin itself
// that soname would make ldconfig list it under that name only, and replace another plugin's link.
#include "plugin/api/default_name.h"

#include <dlfcn.h>

#include <mutex>

#include "common/library_alias.h"
#include "common/log.h"
#include "plugin/api/boundary.h"

namespace weft::plugin::api {
namespace {

constexpr const char* kDefaultName = "libnccl-net.so";

const void* library_base_of(const void* address) {
  Dl_info found{};
  dladdr(address, &found);
  return found.dli_fbase;
}

bool default_name_leads_here() {
  void* const library = dlopen(kDefaultName, RTLD_NOW | RTLD_NOLOAD);
  if (!library) return false;
  const void* const base = library_base_of(dlsym(library, "ncclNetPlugin_v10"));
  dlclose(library);
  return base == library_base_of(kDefaultName);
}

void claim_default_name() {
  if (default_name_leads_here() ||
      (add_library_alias(kDefaultName, "libnccl-net-weft.so") && default_name_leads_here()))
    return;
  log(Severity::startup,
      "cannot answer to the name libnccl-net.so, which NCCL 2.27 to 2.29 look for once every "
      "communicator has been destroyed. With those, set NCCL_NET_PLUGIN_REF_COUNT=1");
}

}  // namespace

void answer_to_default_name() noexcept {
  static std::once_flag once;
  at_boundary("answering to the name libnccl-net.so", []() -> Result<> {
    std::call_once(once, claim_default_name);
    return {};
  });
}

}  // namespace weft::plugin::api
