// libnccl-redirect-weft.so, which makes every dlopen of an NCCL net plugin open the Weft that is
// installed beside it. NCCL then loads Weft whatever the library path and NCCL_NET_PLUGIN say.
#include <dlfcn.h>
#include <pthread.h>

#include <climits>
#include <cstdio>
#include <cstring>

namespace {

using Dlopen = void* (*)(const char*, int);

pthread_once_t started = PTHREAD_ONCE_INIT;
Dlopen next_dlopen;
char plugin_path[PATH_MAX];

// This does not wait for a constructor, because another library's constructor may call dlopen
// first.
void start() {
  next_dlopen = reinterpret_cast<Dlopen>(dlsym(RTLD_NEXT, "dlopen"));
  Dl_info self{};
  dladdr(plugin_path, &self);
  const char* slash = std::strrchr(self.dli_fname, '/');
  const int folder = slash ? static_cast<int>(slash + 1 - self.dli_fname) : 0;
  std::snprintf(plugin_path, sizeof plugin_path, "%.*slibnccl-net-weft.so", folder, self.dli_fname);
}

bool starts_as_a_net_plugin(const char* name) {
  constexpr char kPrefix[] = "libnccl-net";
  constexpr std::size_t kLength = sizeof kPrefix - 1;
  return std::strncmp(name, kPrefix, kLength) == 0 &&
         (name[kLength] == '.' || name[kLength] == '-');
}

// Some releases of NCCL put libnccl-net- before any value of NCCL_NET_PLUGIN, even a path.
[[gnu::noinline]] const char* redirected(const char* file) {
  pthread_once(&started, start);
  if (!file) return file;
  const char* slash = std::strrchr(file, '/');
  const bool is_plugin =
      starts_as_a_net_plugin(file) || (slash && starts_as_a_net_plugin(slash + 1));
  return is_plugin ? plugin_path : file;
}

}  // namespace

// The real dlopen searches the RUNPATH of the library that called it, which it finds by the return
// address. So this function must end in a jump to it, and not in a call.
extern "C" [[gnu::visibility("default")]] void* dlopen(const char* file, int mode) {
  file = redirected(file);
  return next_dlopen(file, mode);
}
