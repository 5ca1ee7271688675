// Looks NCCL's settings up in its environment plugin or in the environment.
#include "plugin/nccl_settings.h"

#include <dlfcn.h>

#include <cerrno>
#include <cstdlib>

#include "common/format.h"
#include "common/text.h"

namespace weft::plugin {
namespace {

// Finds a symbol in a library that is loaded already.
void* loaded_symbol(const std::string& library, const char* symbol) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  return handle ? dlsym(handle, symbol) : nullptr;
}

// The table of an NCCL environment plugin, which exists from NCCL 2.28. Versions 1 and 2 differ
// only in the parameters of init.
struct EnvironmentPlugin {
  const char* name;
  void (*init)();
  void (*finalize)();
  const char* (*get)(const char* name);
};

const EnvironmentPlugin* find_environment_plugin() {
  const std::string asked = environment("NCCL_ENV_PLUGIN");
  const std::string file = asked.empty() ? "libnccl-env.so" : asked;
  for (const std::string& library : {file, formatted("libnccl-env-{}.so", asked)}) {
    for (const char* symbol : {"ncclEnvPlugin_v2", "ncclEnvPlugin_v1"}) {
      if (void* table = loaded_symbol(library, symbol))
        return static_cast<const EnvironmentPlugin*>(table);
    }
  }
  return nullptr;
}

}  // namespace

std::optional<std::string> nccl_setting(const char* name) {
  static const EnvironmentPlugin* const plugin = find_environment_plugin();
  const char* text = plugin ? plugin->get(name) : std::getenv(name);
  return text ? std::optional<std::string>(text) : std::nullopt;
}

std::int64_t nccl_number(const char* name, std::int64_t otherwise) {
  const std::string text = nccl_setting(name).value_or("");
  errno = 0;
  const std::int64_t value = std::strtoll(text.c_str(), nullptr, 0);
  return text.empty() || errno != 0 ? otherwise : value;
}

}  // namespace weft::plugin
