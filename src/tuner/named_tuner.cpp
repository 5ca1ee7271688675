// Loads the library that NCCL_TUNER_PLUGIN names, and reads the name of its tuner.
#include "tuner/named_tuner.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>

#include "common/format.h"
#include "common/text.h"

namespace weft::tuner {
namespace {

// Returns the library, or null after setting `failure` to the dynamic loader's reason.
void* open_as_nccl(const std::string& asked, int release, std::string& failure) {
  const auto open = [&](const char* file) {
    void* library = dlopen(file, (release < 26 ? RTLD_LAZY : RTLD_NOW) | RTLD_LOCAL);
    if (!library) failure = dlerror();
    return library;
  };
  if (asked.empty()) return open("libnccl-tuner.so");
  if (iequals(asked, "STATIC_PLUGIN")) return open(nullptr);
  void* library = open(asked.c_str());
  const bool is_file_name = asked.find('/') != std::string::npos || asked.ends_with(".so");
  return library || is_file_name ? library : open(formatted("libnccl-tuner-{}.so", asked).c_str());
}

}  // namespace

NamedTuner find_named_tuner(const std::string& asked, int release) {
  using enum NamedTuner::Kind;
  if (iequals(trim(asked), "none")) return {none};
  std::string failure;
  void* library = open_as_nccl(asked, release, failure);
  if (!library) return {missing, failure};
  // These are the first releases with each version of the tuner's table. Version 1 ends with 2.20,
  // but Weft cannot always tell that release from 2.21.
  constexpr std::array kFirstReleases{19, 21, 22, 24, 28, 30};
  const auto newest =
      std::ranges::count_if(kFirstReleases, [&](int first) { return first <= release; });
  for (auto version = newest; version >= (release <= 21 ? 1 : 2); --version) {
    // Every version of the tuner's table starts with the tuner's name.
    const auto* name = static_cast<const char* const*>(
        dlsym(library, formatted("ncclTunerPlugin_v{}", version).c_str()));
    if (!name) continue;
    const std::string text = *name ? *name : "";
    return {text == kTunerName ? weft : other, text};
  }
  return {none, "it holds no tuner of a version that NCCL takes"};
}

bool names_wefts_tuner(std::string_view asked) {
  return asked == "weft" || asked.ends_with("libnccl-tuner-weft.so");
}

}  // namespace weft::tuner
