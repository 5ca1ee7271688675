// Checks that NCCL would load Weft, and that the settings of NCCL and Weft agree.
#include <dlfcn.h>

#include <filesystem>
#include <fstream>

#include "common/error.h"
#include "common/format.h"
#include "common/settings/ofi_settings.h"
#include "common/text.h"
#include "nccl/abi.h"
#include "tool/doctor/checks.h"

namespace weft::tool::doctor {
namespace {

constexpr const char* kSettings = "settings";
constexpr const char* kPlugin = "plugin";

// Reads one of NCCL's configuration files into the environment by NCCL's rules: a variable that is
// already set keeps its value, and only the line ending is trimmed.
void read_nccl_file(const std::string& path) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.ends_with('\r')) line.pop_back();
    const std::size_t sign = line.find('=');
    if (!line.starts_with('#') && sign != std::string::npos)
      setenv(line.substr(0, sign).c_str(), line.substr(sign + 1).c_str(), 0);
  }
}

void check_conflicts(Findings& findings) {
  const char* network = std::getenv("NCCL_NET");
  if (network && !iequals(network, network_name())) {
    findings.fail(kSettings, formatted("NCCL_NET=\"{}\" rules Weft out", network),
                  "unset it, or set it to Weft, with no quotes or spaces");
  }
  if (const std::string level = environment("NCCL_NET_GDR_LEVEL");
      level == "0" || iequals(level, "LOC")) {
    findings.warn(kSettings, formatted("NCCL_NET_GDR_LEVEL={} turns GPUDirect off", level),
                  "unset it");
  }
}

struct Loaded {
  std::string path, name;
  // True if the library's SONAME is Weft's. Neither `path` nor `name`, which is the name in the
  // plugin's table, can show that, because Weft can be installed under aws-ofi-nccl's names.
  bool is_weft;
};

// Loads one entry of NCCL_NET_PLUGIN as NCCL does: first as a file name, and then as the suffix of
// libnccl-net-NAME.so. The library is never unloaded. If no plugin is found, the reason is added to
// `refusals`.
std::optional<Loaded> load_as_nccl(std::string_view name, std::vector<std::string>& refusals) {
  std::vector<std::string> files{name.empty() ? "libnccl-net.so" : std::string(name)};
  if (!name.empty() && name.find('/') == std::string_view::npos &&
      !(name.starts_with("lib") && name.ends_with(".so")))
    files.push_back(formatted("libnccl-net-{}.so", name));
  for (const std::string& file : files) {
    void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library) {
      if (&file == &files.back()) refusals.emplace_back(dlerror());
      continue;
    }
    for (int version = abi::kNewestNet; version >= abi::kOldestNet; --version) {
      const void* table = dlsym(library, formatted("ncclNetPlugin_v{}", version).c_str());
      if (Dl_info place{}; table && dladdr(table, &place) != 0) {
        // The table can be read as version 6 whatever its version is, because the name is the first
        // field in all of them.
        const char* own_name = static_cast<const abi::NetV6*>(table)->name;
        return Loaded{std::filesystem::weakly_canonical(place.dli_fname), own_name ? own_name : "",
                      library == dlopen("libnccl-net-weft.so", RTLD_NOW | RTLD_NOLOAD)};
      }
    }
    refusals.push_back(file + " is no net plugin");
    break;
  }
  return {};
}

}  // namespace

std::optional<Settings> check_settings(Findings& findings) {
  const std::string own_file = environment("NCCL_CONF_FILE");
  read_nccl_file(own_file.empty() ? environment("HOME") + "/.nccl.conf" : own_file);
  read_nccl_file("/etc/nccl.conf");

  for (const std::string& warning : misspelt_settings())
    findings.warn(kSettings, warning, "correct or unset it");
  for (const OfiNote& note : describe_ofi_settings())
    note.has_effect
        ? findings.ok(kSettings, "Weft " + note.text)
        : findings.warn(kSettings, note.text, "unset it, unless the job also runs on aws-ofi-nccl");
  check_conflicts(findings);
  std::optional<Settings> settings;
  try {
    settings = read_settings();
    findings.ok(kSettings, "every WEFT_ value is allowed");
  } catch (const SetupError& error) {
    findings.fail(kSettings, error.what());
  }
  return settings;
}

int nccl_version() {
  void* library = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_LOCAL);
  int version = 0;
  if (void* get_version = library ? dlsym(library, "ncclGetVersion") : nullptr)
    reinterpret_cast<abi::Result (*)(int*)>(get_version)(&version);
  return version;
}

std::string check_plugin(Findings& findings) {
  const std::string asked = environment("NCCL_NET_PLUGIN");
  std::vector<std::string> refusals;
  std::optional<Loaded> first;
  for (const std::string_view name : split(asked, ',')) {
    if (!first && !iequals(name, "none")) first = load_as_nccl(name, refusals);
  }
  if (first && first->is_weft) {
    findings.ok(kPlugin, "NCCL would load " + first->path);
    return first->path;
  }
  const std::string detail =
      first ? formatted("NCCL would load {} ({}), which is not Weft", first->path, first->name)
            : formatted("NCCL would load no plugin: {}",
                        refusals.empty() ? "NCCL_NET_PLUGIN is none" : joined(refusals, "; "));
  constexpr const char* kRemedy =
      "start the job with `weft run`, or set NCCL_NET_PLUGIN=weft and have Weft's lib folder in "
      "LD_LIBRARY_PATH or the system's path";
  // It is only a warning that NCCL would not load Weft if neither NCCL_NET_PLUGIN nor NCCL_NET is
  // set. The doctor may be running in a scheduler's prolog, which lacks the job's environment.
  if (asked.empty() && environment("NCCL_NET").empty()) {
    findings.warn(kPlugin, detail, kRemedy);
  } else {
    findings.fail(kPlugin, detail, kRemedy);
  }
  return {};
}

}  // namespace weft::tool::doctor
